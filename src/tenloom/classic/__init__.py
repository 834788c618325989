"""Importing this makes `import tvm` give Tenloom under classic TVM's names, old spellings included.

`tvm.x.y` is the module `tenloom.classic.tvm.x.y`, and likewise for `vta`.
"""

from tenloom.classic import alias, options, spellings

alias.install()
options.install()
spellings.install()
