//! What perf has taught people to type.

use std::process::Command;

use profile::Host;
use profile_harness::builder::{Builder, header};

use crate::support::{Ran, Scratch, VMPROF, share};

/// A folder with `a.data`, in which `main` calls `parse` for 30 samples and `f0` to `f59` for one each.
fn with_recording() -> Scratch {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(30, &["main", "parse"]);
    (0..60).for_each(|number| _ = builder.add(1, &["main", &format!("f{number}")]));
    let scratch = Scratch::new();
    scratch.write("a.data", builder.finish());
    scratch
}

fn run(scratch: &Scratch, line: &str) -> Ran {
    scratch.vmprof(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn call_graph_options_join_kernel_and_user_stacks() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    for (option, is_joined) in [
        ("-g", true),
        ("--call-graph=dwarf,8192", true),
        ("-a", false),
    ] {
        let (_, recording) = scratch.record_densely(&[option, "./split", "0", "0.05"]);
        let in_kernel = recording.select(|sample| sample.has("read_zero"));
        let joined = share(&in_kernel, 10, |sample| sample.has("calls_read"));
        assert_eq!(joined > 0.0, is_joined, "{option}");
    }
}

#[test]
fn every_reading_command_takes_the_recording_bare_or_with_i() {
    let scratch = with_recording();
    for line in [
        "report FILE --stdio",
        "info FILE",
        "script FILE -F +pid",
        "export -f folded FILE",
        "annotate parse FILE --stdio",
        "filter FILE b.data",
        "filter FILE -P app b.data",
        "symbolize FILE b.data",
        "check --baseline a.data --max-regression 50 FILE",
    ] {
        let [bare, named] =
            ["a.data", "-i a.data"].map(|it| run(&scratch, &line.replace("FILE", it)).ok());
        assert_eq!(
            (bare.text(), bare.stderr),
            (named.text(), named.stderr),
            "{line}"
        );
    }
    assert_eq!(
        run(&scratch, "script a.data").stdout,
        run(&scratch, "export -f perf-script a.data").stdout
    );
    for line in [
        "report a.data -i a.data",
        "filter a.data",
        "filter -i a.data b.data c.data",
    ] {
        run(&scratch, line).with_status(2);
    }
}

#[test]
fn a_report_takes_perfs_options() {
    let scratch = with_recording();
    let table = |options: &str| {
        let text = run(&scratch, &format!("report a.data {options}"))
            .ok()
            .text();
        let words = text.split_once("\n\n").unwrap().1.split_whitespace();
        words.collect::<Vec<_>>().join(" ")
    };
    for (options, start) in [
        (
            "--children -n",
            "Self Total Samples Symbol Module 0.00% 100.00% 0 main",
        ),
        (
            "--sort total --limit 1",
            "Self Total Samples Symbol Module 0.00% 100.00% 0 main bin 61 smaller",
        ),
        (
            "--children --no-children --percent-limit 5",
            "Self Samples Symbol Module 33.33% 30 parse bin 61 smaller",
        ),
        (
            "--sort comm,DSO,sym",
            "Self Total Samples Command Module Symbol 33.33% 33.33% 30 app bin parse",
        ),
        (
            "-s pid",
            "Self Total Samples Tid:Command 100.00% 100.00% 90 10:app",
        ),
        (
            "--tree -n",
            "Total Self Samples Symbol Module 100.00% 90 main",
        ),
    ] {
        let table = table(options);
        assert!(table.starts_with(start), "{options}: {table}");
    }
    let clash = run(&scratch, "report a.data --sort dso --tree").with_status(1);
    assert!(clash.stderr.contains("leave out"), "{}", clash.stderr);
}

#[test]
fn an_export_takes_its_format_from_its_name() {
    let scratch = with_recording();
    let read = |name: &str| std::fs::read(scratch.path(name)).unwrap();
    for (name, format) in [
        ("x.SVG", "svg"),
        ("x.html", "html"),
        ("x.folded", "folded"),
        ("x.pb.gz", "pprof"),
        ("x.json", "firefox"),
        ("x.perf", "perf-script"),
        ("x.jsonl", "jsonl"),
    ] {
        run(&scratch, &format!("export a.data -o {name}")).ok();
        run(&scratch, &format!("export a.data -f {format} -o told.svg")).ok();
        assert!(read(name) == read("told.svg"), "{name}");
    }
    for line in ["export a.data", "export a.data -o x.gz"] {
        assert!(
            run(&scratch, line)
                .with_status(2)
                .stderr
                .contains("--format")
        );
    }
    for (name, start) in [
        ("d.svg", "<?xml"),
        ("d.html", "<!doctype"),
        ("d.json", "profile-1000"),
    ] {
        run(&scratch, &format!("diff a.data a.data -o {name}")).ok();
        assert!(read(name).starts_with(start.as_bytes()), "{name}");
    }
}

#[test]
fn the_pager_is_for_a_person_at_a_terminal() {
    let scratch = with_recording();
    let on_terminal = |line: &str, prepare: &dyn Fn(&mut Command)| {
        let mut script = scratch.command("script");
        script.args(["-qec", &format!("'{VMPROF}' {line}"), "/dev/null"]);
        script
            .env("TERM", "xterm")
            .env("PAGER", "sed 's/^/paged /'")
            .env_remove("CI");
        prepare(&mut script);
        Ran::of(&mut script)
    };
    for line in ["report a.data", "script a.data", "annotate parse a.data"] {
        assert!(
            on_terminal(line, &|_| {}).ok().text().starts_with("paged "),
            "{line}"
        );
    }
    for line in [
        "report a.data --no-pager",
        "report a.data --json",
        "report a.data | cat",
        "report - <a.data",
    ] {
        let text = on_terminal(line, &|_| {}).ok().text();
        assert!(text.contains("f59") && !text.contains("paged "), "{line}");
    }
    for (name, value) in [("PAGER", ""), ("TERM", "dumb"), ("CI", "true")] {
        let text = on_terminal("report a.data", &|it| _ = it.env(name, value))
            .ok()
            .text();
        assert!(text.contains("f59") && !text.contains("paged "), "{name}");
    }
    on_terminal("script a.data", &|it| _ = it.env("PAGER", "true")).ok();
    let missing = on_terminal("report a.data", &|it| _ = it.env("PAGER", "no-such-pager"));
    assert!(missing.with_status(1).text().contains("--no-pager"));
}

#[test]
fn an_option_that_we_lack_names_our_way() {
    let scratch = Scratch::new();
    for (line, status, ours) in [
        ("record -p 12", 125, "`vmprof attach PID`"),
        ("record -g --pid=12", 125, "`vmprof attach PID`"),
        ("record -gp12", 125, "`vmprof attach PID`"),
        ("record --off-cpu ls", 125, "--wall"),
        ("record --call-graph ls", 125, "write -g"),
        ("stat -r 5 ls", 125, "--deterministic"),
        ("report -g none", 2, "--callers"),
        ("script -F comm,ip", 2, "jsonl"),
        ("sched record", 2, "--wall"),
        ("report --wrong", 2, "unexpected argument"),
    ] {
        let said = run(&scratch, line).with_status(status).stderr;
        assert!(said.contains(ours), "{line}: {said}");
    }
}

#[test]
fn no_option_in_perfs_own_help_is_a_stranger() {
    let scratch = Scratch::new();
    let mut strangers = Vec::new();
    for command in [
        "record", "report", "stat", "top", "script", "annotate", "diff",
    ] {
        let help = scratch.sh(&format!("perf {command} -h 2>&1 || true"));
        let lines = help
            .lines()
            .filter(|it| it.starts_with("    -") || it.starts_with("        --"));
        let words = lines.flat_map(|line| {
            line.split([' ', ',', '['])
                .filter(|it| !it.is_empty())
                .take(2)
        });
        let options: Vec<_> = words.filter(|word| word.starts_with('-')).collect();
        assert!(options.len() > 20, "{help}");
        for option in options {
            // The second stops whatever the first would have started.
            let said = scratch.vmprof(&[command, option, "--wrong"]).stderr;
            if said.contains(&format!("unexpected argument '{option}'")) {
                strangers.push(format!("{command} {option}"));
            }
        }
    }
    assert_eq!(strangers, Vec::<String>::new());
}
