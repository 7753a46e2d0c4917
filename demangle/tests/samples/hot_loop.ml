(* Names that the compiler must escape, number or invent. *)
let[@inline never] ( +! ) a b = a + b + 1
let rec fib' n = if n < 2 then n else fib' (n - 1) +! fib' (n - 2)
let[@inline never] two__words_2 numbers = List.map (fun n -> fib' n) numbers
let () = List.iter print_int (two__words_2 [ 1; 2 ])
