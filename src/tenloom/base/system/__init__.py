"""All that Tenloom's Python asks of the operating system. `runtime/systems` has the same for native code.

Each system has a file with these names in it. `posix.py` has those that Linux and macOS share, with their contracts.
"""

import sys

if sys.platform == "win32":
    import tenloom.base.system.windows as _calls
    import tenloom.base.system.windows_hardware as _hardware
elif sys.platform == "darwin":
    import tenloom.base.system.macos as _hardware
    import tenloom.base.system.posix as _calls
else:
    import tenloom.base.system.linux as _hardware
    import tenloom.base.system.posix as _calls

# CPUs and memory.
usable_cores = _hardware.usable_cores
worker_cpus = _hardware.worker_cpus
unpin = _hardware.unpin
data_cache_bytes = _hardware.data_cache_bytes
has_capability = _hardware.has_capability
memory_bytes = _hardware.memory_bytes
private_file_mappings = _hardware.private_file_mappings
release_pages = _calls.release_pages

# Files.
lock = _calls.lock
read_at = _calls.read_at
open_for_mapping = _calls.open_for_mapping
replace = _calls.replace
copy_owner = _calls.copy_owner
prepare_output = _calls.prepare_output

# Native code.
C_COMPILER = _calls.C_COMPILER
loaded_library = _calls.loaded_library
symbol_address = _calls.symbol_address

# Processes.
register_at_fork = _calls.register_at_fork
split_command = _calls.split_command
describe_exit = _calls.describe_exit
start_connected = _calls.start_connected
connect_to_parent = _calls.connect_to_parent
wait_for_parent = _calls.wait_for_parent
ProcessGroup = _calls.ProcessGroup
Pipes = _calls.Pipes
