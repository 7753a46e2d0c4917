//! Tells an interpreter's insides from the code that a script's author would want to see.

use rustc_hash::FxHashMap;

use crate::format::language::Language;
use crate::read::{Kind, Recording, Symbol, file_name};

/// How the names of files begin that hold an interpreter and nothing else.
const INTERPRETERS: [&str; 5] = ["python", "libpython", "libjvm", "ruby", "libruby"];

/// What a function is to a stack that has scripts' frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Script,
    Inside,
    /// Generated code, or other code in a runtime's file: an inside where it executes a script.
    MayExecute,
    Other,
}

/// How the names of a runtime's own functions begin, with spaces between.
fn own_prefixes(language: Language) -> &'static str {
    match language {
        Language::Python => {
            "Py _Py pymain_ pyrun_ run_mod run_eval_ cfunction_ method_ slot_ builtin_ \
             function_code_fastcall call_function do_call_core object_vacall type_call \
             vectorcall_ wrap_descr_ gen_send gen_iternext import_ t_bootstrap thread_run \
             pythread_"
        }
        Language::Java => {
            "JVM_ jni_ JavaCalls:: InterpreterRuntime:: SharedRuntime:: OptoRuntime::"
        }
        Language::JavaScript => {
            "Builtins_ v8:: cppgc:: heap::base:: unibrow:: node::Start node::LoadEnvironment \
             node::NodeMainInstance:: node::SpinEventLoop node::InternalCallbackScope:: \
             node::InternalMakeCallback node::MakeCallback node::Realm::ExecuteBootstrapper \
             node::builtins::BuiltinLoader::"
        }
        Language::Ruby => "rb_ vm_ ruby_ invoke_block_ invoke_iseq_",
    }
}

/// Where its garbage collector is entered, with spaces between.
fn collectors(language: Language) -> &'static str {
    match language {
        Language::Python => "gc_collect_main _PyGC_Collect collect_with_callback",
        Language::Java => "G1CollectedHeap::do_collection_pause VM_GC_Operation::doit_prologue",
        Language::JavaScript => "v8::internal::Heap::CollectGarbage",
        Language::Ruby => "gc_start gc_continue gc_marks_continue gc_sweep_continue gc_rest",
    }
}

/// A name without parameters, a compiler's suffix or, from a template, a return type.
fn bare(name: &str) -> &str {
    let name = name.split(['(', '.', '<', '[']).next().unwrap_or(name);
    name.split_whitespace().next_back().unwrap_or(name)
}

fn role_in_runtime(recording: &Recording, symbol: &Symbol, language: Language) -> Role {
    let Some(name) = recording.known_name(symbol).map(bare) else {
        return Role::Inside;
    };
    let file = file_name(recording.text(symbol.module));
    // Without its entry, a program's stacks would have one root with scripts and another without.
    if name == "_start" || collectors(language).split(' ').any(|it| name == it) {
        Role::Other
    } else if INTERPRETERS.iter().any(|it| file.starts_with(it))
        || (own_prefixes(language).split(' ')).any(|it| name.starts_with(it))
    {
        Role::Inside
    } else {
        Role::MayExecute
    }
}

/// By symbol.
pub(super) fn roles(recording: &Recording) -> Vec<Role> {
    let runtimes: FxHashMap<_, _> = (recording.runtimes.iter())
        .map(|runtime| (runtime.module, runtime.language))
        .collect();
    let role = |symbol: &Symbol| match (symbol.kind, runtimes.get(&symbol.module)) {
        (Kind::Script(_), _) => Role::Script,
        (Kind::Stub, _) => Role::Inside,
        (Kind::Generated, _) => Role::MayExecute,
        (Kind::Compiled, Some(&language)) => role_in_runtime(recording, symbol, language),
        (Kind::Compiled, None) => Role::Other,
    };
    recording.symbols.iter().map(role).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_bared_of_what_surrounds_it() {
        for (name, expected) in [
            ("gc_collect_main.lto_priv.0", "gc_collect_main"),
            (
                "v8::Function::Call(v8::Local<v8::Context>, int)",
                "v8::Function::Call",
            ),
            (
                "void v8::internal::Visit<int, char>(int)",
                "v8::internal::Visit",
            ),
            ("gc_start [clone .cold]", "gc_start"),
            ("", ""),
        ] {
            assert_eq!(bare(name), expected);
        }
    }
}
