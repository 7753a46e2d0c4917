"""Runs WebAssembly under wasmtime, with the profiler that the argument names."""

import sys

import wasmtime

SOURCE = """
(module
  (func $hot (param $n i32) (result i32) (local $x i32)
    (loop $again
      (local.set $x (i32.add (i32.mul (local.get $x) (i32.const 31)) (local.get $n)))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $x))
  (func $outer (export "outer") (result i32)
    (i32.add (call $hot (i32.const 60000000)) (i32.const 1))))
"""


def main(profiler: str) -> None:
    config = wasmtime.Config()
    config.profiler = profiler
    store = wasmtime.Store(wasmtime.Engine(config))
    instance = wasmtime.Instance(store, wasmtime.Module(store.engine, SOURCE), [])
    outer = instance.exports(store)["outer"]
    assert isinstance(outer, wasmtime.Func)
    outer(store)


main(sys.argv[1])
