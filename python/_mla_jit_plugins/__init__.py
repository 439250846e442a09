"""The engines' entry points.

An engine loads these in every process, whether or not it is to use us. They lie outside `mla_jit`
so that only a process that does loads the compiler.
"""
