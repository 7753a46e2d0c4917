//! `known.js`.

use super::{Case, Known, Source, command};

const SCRIPT: &str = "known.js";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let case = |name, percent, inner: &[_], call| Case {
        name,
        percent,
        frames: [
            &[source.between("spin", "function spin", "return total")],
            inner,
            &[
                source.at("main", call),
                source.at("(anonymous)", "main(Number("),
            ],
        ]
        .concat(),
    };
    let callback = [
        source.at("toJSON", "spin(3 *"),
        source.at("throughC", "JSON.stringify("),
    ];
    let mut deep = vec![source.at("descend", "spin(2 *")];
    deep.resize(101, source.at("descend", "descend(depth - 1)"));
    Known {
        script: SCRIPT,
        cases: vec![
            case(
                "plain",
                50.0,
                &[source.at("plain", "spin(5 *")],
                "work.plain()",
            ),
            case("callback", 30.0, &callback, "// calls back"),
            case("deep", 20.0, &deep, "descend(100)"),
        ],
        prepare: |bin, folder, options| command(&bin.join("node"), options, &folder.join(SCRIPT)),
    }
}
