//! Opens an export in speedscope's own page.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::session::Browser;
use crate::node_module;

impl Browser {
    /// The address of speedscope's table of a file. This is how its command hands it one.
    pub fn save_for_speedscope(&self, name: &str, contents: &[u8]) -> String {
        let base64 = BASE64_STANDARD.encode(contents);
        let script = self.save(
            "load.js",
            format!("speedscope.loadFileFromBase64('{name}', '{base64}')"),
        );
        let page = node_module("speedscope/dist/release/index.html");
        format!(
            "file://{page}#localProfilePath={}&view=sandwich",
            &script["file://".len()..]
        )
    }

    pub fn visit_speedscope(&mut self, address: &str) {
        self.visit(address);
        self.wait_until("all('tr').length > 1");
    }
}
