//! `known.py`.

use super::{Case, Known, Source, command};

const SCRIPT: &str = "known.py";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let case = |name, percent, inner: &[_], call| Case {
        name,
        percent,
        frames: [
            &[source.between("spin", "def spin", "return total")],
            inner,
            &[source.at("main", call), source.at("<module>", "main(int(")],
        ]
        .concat(),
    };
    let callback = [
        source.at("through_c.<locals>.key", "spin(3 *"),
        source.at("through_c", "sorted("),
    ];
    let mut deep = vec![source.at("descend", "spin(2 *")];
    deep.resize(101, source.at("descend", "descend(depth - 1)"));
    Known {
        script: SCRIPT,
        cases: vec![
            case(
                "plain",
                50.0,
                &[source.at("Work.plain", "spin(5 *")],
                "work.plain()",
            ),
            case("callback", 30.0, &callback, "through_c()  #"),
            case("deep", 20.0, &deep, "descend(100)"),
        ],
        prepare: |bin, folder, options| {
            command(&bin.join("python3"), options, &folder.join(SCRIPT))
        },
    }
}
