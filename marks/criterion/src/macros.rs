//! Criterion's two macros, made to build this crate's `Criterion`.

/// Defines a function that runs the given benchmarks, with the given configuration if any.
#[macro_export]
macro_rules! criterion_group {
    (name = $group:ident; config = $config:expr; targets = $($benchmark:path),+ $(,)*) => {
        /// Runs a group of benchmarks.
        pub fn $group() {
            let manager = &mut $crate::Criterion::configure_from_args($config);
            $($benchmark(manager);)+
        }
    };
    ($group:ident, $($benchmark:path),+ $(,)*) => {
        $crate::criterion_group! {
            name = $group;
            config = $crate::Criterion::default();
            targets = $($benchmark),+
        }
    };
}

/// Defines a `main` that runs the given groups.
#[macro_export]
macro_rules! criterion_main {
    ($($group:path),+ $(,)*) => {
        fn main() {
            $($group();)+
            $crate::Criterion::default().configure_from_args().final_summary();
        }
    };
}
