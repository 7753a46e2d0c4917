# frozen_string_literal: true

# Spends 50% in a plain call, 30% in a callback through C and 20% in a deep recursion.

UNIT = 100_000

def spin(count)
  total = 0
  while count > 0
    total = (total + count) & 0xFFFF
    count -= 1
  end
  total
end # of spin

class Work
  def plain
    spin(5 * UNIT)
  end

  def self.through_c
    (0..0).each do
      spin(3 * UNIT)
    end
  end
end

def descend(depth)
  return spin(2 * UNIT) if depth == 0

  descend(depth - 1)
end

def main(rounds)
  work = Work.new
  while (rounds -= 1) >= 0
    work.plain
    Work.through_c
    descend(100)
  end
end

# A compiler counts calls, and would otherwise speed up one case long before the others.
50.times { spin(1) }
main(Integer(ARGV[0]))
