"""Importing this makes `import tvm` give Tenloom under classic TVM's names, old spellings included.

`tvm.x.y` is the module `tenloom.classic.tvm.x.y`, and likewise for `vta`. `topi` is `tvm.topi`.
"""

from tenloom.classic import absent, alias, options, spellings

absent.install()
alias.install()
options.install()
spellings.install()
