# frozen_string_literal: true

# Does the work of timed_script.py, and prints how many seconds it took.

require 'json'

orders = Array.new(1000) { |id| { id: id, customer: "customer-#{id % 97}@example.org" } }
start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
Integer(ARGV[0]).times do
  JSON.parse(JSON.generate(orders)).sort_by { |order| order['customer'].gsub(/\d+/, 'N') }
end
puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
