# frozen_string_literal: true

# Makes, runs and frees code until it is killed. The code numbered N calls `tell_K`, where K is N modulo 7.

7.times do |remainder|
  Object.class_eval("def tell_#{remainder}(count) = (count -= 1 while count > 0)", __FILE__, __LINE__)
end

def evaluate(source, file) = eval(source, binding, file)

(100_000..).each do |number|
  evaluate(<<~RUBY, "made_#{number}.rb")
    made = Object.const_set(:Made#{number}, Class.new)
    made.class_eval do
      def run_#{number} = [1].each { tell_#{number % 7}(20_000) }
    end
    [made.new].each { |it| it.run_#{number} }
  RUBY
  Object.send(:remove_const, :"Made#{number}")
  GC.start if (number % 5).zero?
  GC.compact if (number % 100).zero?
end
