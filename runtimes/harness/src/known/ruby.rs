//! `known.rb`.

use super::{Case, Known, Source, elsewhere};

const SCRIPT: &str = "known.rb";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let case = |name, percent, inner: &[_], call| Case {
        name,
        percent,
        frames: [
            &[source.between("Object#spin", "def spin", "of spin")],
            inner,
            &[
                source.at("Object#main", call),
                source.at("<main>", "main(Integer("),
            ],
        ]
        .concat(),
    };
    let plain = [source.at("Work#plain", "spin(5 *")];
    let callback = [
        source.at("block in Work.through_c", "spin(3 *"),
        elsewhere("Array#each"),
        elsewhere("Enumerable#sort_by"),
        source.at("Work.through_c", "sort_by"),
    ];
    let mut deep = vec![source.at("Object#descend", "spin(2 *")];
    deep.resize(101, source.at("Object#descend", "descend(depth - 1)"));
    Known {
        script: SCRIPT,
        cases: vec![
            case("plain", 50.0, &plain, "work.plain"),
            case("callback", 30.0, &callback, "Work.through_c"),
            case("deep", 20.0, &deep, "descend(100)"),
        ],
        prepare: |bin, folder, options| {
            let [ruby, script] =
                [bin.join("ruby"), folder.join(SCRIPT)].map(|it| it.display().to_string());
            // Loading RubyGems is most of Ruby's start.
            let options = ["--disable-gems"].iter().chain(options);
            [ruby]
                .into_iter()
                .chain(options.map(|&it| it.to_owned()))
                .chain([script])
                .collect()
        },
    }
}
