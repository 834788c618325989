/* QEMU's mps2-an386. mps2.c gives the same regions to the memory protection unit. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  STACK (rw) : ORIGIN = 0x20000000, LENGTH = 256K
  RAM (rw) : ORIGIN = 0x21000000, LENGTH = 16M
}

ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss (NOLOAD) : ALIGN(8) { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
  data_load = LOADADDR(.data);
  stack_floor = ORIGIN(STACK);
  stack_top = ORIGIN(STACK) + LENGTH(STACK);
  handler_stack_top = ORIGIN(RAM) + LENGTH(RAM);
  ASSERT(bss_end <= handler_stack_top - 1K, "region `RAM' overflowed")
}
