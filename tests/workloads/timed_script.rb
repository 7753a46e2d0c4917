# frozen_string_literal: true

# Does the work of timed_script.py, after a warm-up, and prints how many seconds it took.

require 'json'

ORDERS = Array.new(1000) { |id| { id: id, customer: "customer-#{id % 97}@example.org" } }

def work(rounds)
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  rounds.times do
    JSON.parse(JSON.generate(ORDERS)).sort_by { |order| order['customer'].gsub(/\d+/, 'N') }
  end
  Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end

work(Integer(ARGV[0]))
puts work(Integer(ARGV[0]))
