# frozen_string_literal: true

# Spins in one method, after a warm-up, and prints how many seconds that took.

def spin(total)
  count = 1000
  total = ((total * 31) + 7) & 0xFFFF while (count -= 1) >= 0
  total
end

def work
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  3000.times { |round| spin(round) }
  Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end

work
puts work
