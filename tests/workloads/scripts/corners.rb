# frozen_string_literal: true

# Spins under each kind of frame, on threads and in fibers, until it is killed.

def spin
  count = 20_000
  count -= 1 while count > 0
end # of spin

module Outer
  module Helper
    def self.on_module = yield

    module_function

    def either_way = yield
  end

  class Inner
    include Helper

    def original = either_way { yield }
    alias other_name original

    define_method(:defined) do |&block|
      block.call
    end

    def clauses
      raise 'on purpose'
    rescue RuntimeError
      begin
        raise 'again'
      ensure
        yield # in ensure
      end
    end
  end
end

LONE = Object.new
def LONE.on_object = yield
ANONYMOUS = Class.new { def nameless = yield }.new

def blocks
  2.times do
    { key: 1 }.each_pair do
      spin # two deep
    end
  end
end

def owners
  inner = Outer::Inner.new
  Outer::Helper.on_module do
    Outer::Helper.either_way do
      inner.other_name do
        LONE.on_object { ANONYMOUS.nameless { inner.defined { spin } } }
      end
    end
  end
end

def exceptions
  Outer::Inner.new.clauses { spin }
rescue RuntimeError
  nil
end

def evaluated
  eval('class Reopened; spin; end', TOPLEVEL_BINDING, __FILE__, __LINE__)
end

# Its last line is past the first blocks of the index of lines.
source = "def long(sum)#{"\nsum += 1" * 300}\nspin\nsum\nend"
Object.class_eval(source, __FILE__, 1000)

Thread.new do
  Thread.pass while spin.nil? # on a thread
end

fiber = Fiber.new do
  Fiber.yield while spin.nil? # in a fiber
end

enumerator = Enumerator.new do |out|
  out << 1 while spin.nil? # in an enumerator
end

while fiber.alive?
  blocks # from the top
  owners # from the top
  exceptions # from the top
  evaluated # from the top
  long(0)
  fiber.resume
  enumerator.next
  Thread.pass
end
