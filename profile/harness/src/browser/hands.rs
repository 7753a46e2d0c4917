//! What a person does in a browser, and what they see there.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::session::Browser;
use crate::process::wait_for;

/// Finds `SELECTOR`, or `SELECTOR|TEXT` for the first of those whose text starts so.
const FIND: &str = "const all = wanted => {
    const [selector, ...text] = wanted.split('|');
    return [...document.querySelectorAll(selector)]
        .filter(it => (it.closest('select') ?? it).checkVisibility() && it.textContent.startsWith(text.join('|')));
};";

/// For the message of a failure.
const SHOWN: &str = "document.body?.innerText.slice(-1500)";

/// WebDriver's code for a key.
fn key_code(name: &str) -> &str {
    match name {
        "Backspace" => "\u{e003}",
        "Tab" => "\u{e004}",
        "Enter" => "\u{e006}",
        "Shift" => "\u{e008}",
        "Escape" => "\u{e00c}",
        "End" => "\u{e010}",
        "Home" => "\u{e011}",
        "Left" => "\u{e012}",
        "Up" => "\u{e013}",
        "Right" => "\u{e014}",
        "Down" => "\u{e015}",
        letter => letter,
    }
}

impl Browser {
    /// The expression may use `all`, which takes a target as the other methods do.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let expression = format!(
            "(async () => {{ {FIND} return JSON.stringify(await ({expression}) ?? null); }})()"
        );
        let params = json!({"expression": expression, "awaitPromise": true, "target": {"context": self.context}});
        let reply = self.call("script.evaluate", params);
        let json = reply["result"]["value"].as_str();
        serde_json::from_str(json.unwrap_or_else(|| panic!("{expression}: {reply}"))).unwrap()
    }

    #[track_caller]
    pub fn wait_until(&mut self, expression: &str) {
        wait_for(|| match self.evaluate(&format!("Boolean({expression})")) {
            Value::Bool(true) => Ok(()),
            _ => Err(format!("never {expression}:\n{}", self.evaluate(SHOWN))),
        });
    }

    /// Waits until what has been done is on the screen.
    pub fn settle(&mut self) {
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
    }

    /// Loads it afresh, though only its fragment be new.
    pub fn visit(&mut self, url: &str) {
        for url in ["about:blank", url] {
            self.in_tab(
                "browsingContext.navigate",
                json!({"url": url, "wait": "complete"}),
            );
        }
    }

    /// Returns the address of a file with these contents.
    pub fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        format!("file://{}", path.display())
    }

    pub fn open(&mut self, name: &str, contents: &str) {
        self.visit(&self.save(name, contents));
    }

    fn wait_for_page(&mut self) {
        self.wait_until("!all('#facts|Loading…').length");
        self.settle();
    }

    /// Visits vmprof's page, and waits until it has unpacked its samples.
    pub fn visit_page(&mut self, url: &str) {
        self.visit(url);
        self.wait_for_page();
    }

    pub fn open_page(&mut self, html: &str) {
        self.visit_page(&self.save("page.html", html));
    }

    /// Once the page has caught up with it.
    pub fn address(&mut self) -> String {
        let address =
            self.evaluate("new Promise(done => setTimeout(() => done(location.href), 150))");
        address.as_str().unwrap().to_owned()
    }

    pub fn reload(&mut self) {
        self.address();
        self.in_tab("browsingContext.reload", json!({"wait": "complete"}));
        self.wait_for_page();
    }

    /// Goes Back or Forward within the page.
    pub fn go(&mut self, steps: i32) {
        self.evaluate(&format!(
            "new Promise(done => {{ addEventListener('popstate', done, {{ once: true }}); history.go({steps}); }}).then(() => 0)"
        ));
    }

    /// Those of the visible elements. A table's cells have ` | ` between them.
    pub fn texts(&mut self, target: &str) -> Vec<String> {
        let text = "it => it.cells ? [...it.cells].map(cell => cell.textContent).join(' | ') : it.innerText ?? it.textContent";
        serde_json::from_value(self.evaluate(&format!("all({}).map({text})", json!(target))))
            .unwrap()
    }

    /// Empty if none is visible.
    pub fn text(&mut self, target: &str) -> String {
        self.texts(target).into_iter().next().unwrap_or_default()
    }

    /// Left, top, width and height.
    #[track_caller]
    pub fn bounds(&mut self, target: &str) -> [f64; 4] {
        let bounds = self.evaluate(&format!(
            "all({})[0]?.getBoundingClientRect()",
            json!(target)
        ));
        assert!(
            bounds.is_object(),
            "{target} is not shown: {}",
            self.evaluate(SHOWN)
        );
        ["left", "top", "width", "height"].map(|side| bounds[side].as_f64().unwrap())
    }

    /// The point `across` an element, from 0 to 1, and halfway down it.
    #[track_caller]
    pub fn point(&mut self, target: &str, across: f64) -> [f64; 2] {
        let [left, top, width, height] = self.bounds(target);
        [left + width * across, top + height / 2.0]
    }

    /// The red, green and blue of a canvas at a point of the window.
    pub fn color(&mut self, canvas: &str, [x, y]: [f64; 2]) -> [u8; 3] {
        let [left, top, ..] = self.bounds(canvas);
        let read = format!(
            "createImageBitmap(all({})[0], {}, {}, 1, 1).then(image => {{
                const context = new OffscreenCanvas(1, 1).getContext('2d');
                context.drawImage(image, 0, 0);
                return [...context.getImageData(0, 0, 1, 1).data].slice(0, 3);
            }})",
            json!(canvas),
            x - left,
            y - top
        );
        serde_json::from_value(self.evaluate(&read)).unwrap()
    }

    fn perform(&mut self, source: &str, actions: Vec<Value>) {
        let actions = json!({"actions": [{"type": source, "id": source, "actions": actions}]});
        self.in_tab("input.performActions", actions);
    }

    /// Goes to `from`, and as many `times` presses `button` there and lets go at `to`.
    fn mouse(&mut self, button: u8, times: usize, from: [f64; 2], to: [f64; 2]) {
        let move_to =
            |[x, y]: [f64; 2]| json!({"type": "pointerMove", "x": x.round(), "y": y.round()});
        let mut actions = vec![move_to(from)];
        for _ in 0..times {
            actions.push(json!({"type": "pointerDown", "button": button}));
            actions.extend((from != to).then(|| move_to(to)));
            actions.push(json!({"type": "pointerUp", "button": button}));
        }
        self.perform("pointer", actions);
        // Or else the next click could be taken for this one's second.
        self.in_tab("input.releaseActions", json!({}));
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.mouse(0, 1, from, to);
    }

    #[track_caller]
    fn use_mouse_on(&mut self, target: &str, button: u8, times: usize) {
        let point = self.point(target, 0.5);
        self.mouse(button, times, point, point);
    }

    #[track_caller]
    pub fn hover(&mut self, target: &str) {
        self.use_mouse_on(target, 0, 0);
    }

    #[track_caller]
    pub fn click(&mut self, target: &str) {
        self.use_mouse_on(target, 0, 1);
    }

    #[track_caller]
    pub fn double_click(&mut self, target: &str) {
        self.use_mouse_on(target, 0, 2);
    }

    #[track_caller]
    pub fn right_click(&mut self, target: &str) {
        self.use_mouse_on(target, 2, 1);
    }

    /// A headless browser shows no open menu, so this sets it as a click in one would.
    #[track_caller]
    pub fn choose(&mut self, menu: &str, option: &str) {
        self.evaluate(&format!(
            "(option => {{ option.selected = true; option.parentNode.dispatchEvent(new Event('change')); }})(all({})[0])",
            json!(format!("{menu} option|{option}"))
        ));
    }

    pub fn scroll(&mut self, target: &str, top: u32) {
        self.evaluate(&format!("all({})[0].scrollTo(0, {top})", json!(target)));
        self.settle();
    }

    fn strike<'a>(&mut self, chords: impl Iterator<Item = Vec<&'a str>>) {
        let actions = chords.flat_map(|chord| {
            let down = chord
                .iter()
                .map(|key| json!({"type": "keyDown", "value": key}));
            let up = chord
                .iter()
                .rev()
                .map(|key| json!({"type": "keyUp", "value": key}));
            down.chain(up).collect::<Vec<_>>()
        });
        self.perform("key", actions.collect());
    }

    /// As in `Down Down Shift+Enter d`.
    pub fn press(&mut self, keys: &str) {
        self.strike(
            (keys.split_whitespace()).map(|chord| chord.split('+').map(key_code).collect()),
        );
    }

    pub fn type_text(&mut self, text: &str) {
        self.strike(text.split_inclusive(|_| true).map(|letter| vec![letter]));
    }

    pub fn screenshot(&mut self, path: &Path) {
        self.settle();
        let image = self.in_tab("browsingContext.captureScreenshot", json!({}));
        std::fs::write(
            path,
            BASE64_STANDARD
                .decode(image["data"].as_str().unwrap())
                .unwrap(),
        )
        .unwrap();
    }
}
