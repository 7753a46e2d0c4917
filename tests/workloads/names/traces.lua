-- Writes the perf map that LuaJIT would, were it built with LUAJIT_USE_PERFTOOLS.
local ffi, util = require("ffi"), require("jit.util")
ffi.cdef("int getpid(void);")
local map = assert(io.open(("/tmp/perf-%d.map"):format(ffi.C.getpid()), "w"))

---@param what string
---@param trace integer
local function describe(what, trace)
  if what == "stop" then
    local code, start = util.tracemc(trace)
    map:write(("%x %x TRACE_%d::traces.lua\n"):format(start, #code, trace))
    map:flush()
  end
end
jit.attach(describe, "trace")

local x = 1
for i = 1, 30000000 do
  x = bit.bxor(x * 31, i)
end
assert(x)
