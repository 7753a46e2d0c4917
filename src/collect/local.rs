//! The collector, for a sampler that runs in this process.

use protocol::{Code, CodeSource, Identity};
use runtimes::{Runtime, Site, SiteKey};
use sampler::{Samples, SeenProcess, Sink};

use super::collector::Collector;
use super::event::Event;

impl CodeSource for &Collector {
    fn identify(&self, code: Code, image: &[u8]) -> Option<Identity> {
        Some(Collector::identify(self, code, image))
    }

    fn contents(&self, offset: u64, bytes: &[u8]) {
        self.receive_contents(offset, bytes);
    }

    fn contents_sent(&self) -> Option<Identity> {
        Some(self.identify_received())
    }

    fn unwind_table(&self, module: u32, bytes: u64) -> Option<Vec<u8>> {
        let mut table = vec![0; bytes.try_into().ok()?];
        self.read_unwind_table(module, 0, &mut table).ok()?;
        Some(table)
    }

    fn runtime(&self, module: u32) -> Option<Runtime> {
        self.runtime_in(module)
    }
}

impl Sink for &Collector {
    fn kernel_code(&mut self, module: u32, offset: u64, code: &[u8]) {
        let bytes = code.to_vec();
        (self.events).send(
            Event::KernelCode {
                module,
                offset,
                bytes,
            },
            code.len(),
        );
    }

    fn sites(&mut self, sites: Vec<(SiteKey, Site)>) {
        self.add_sites(sites);
    }

    fn processes(&mut self, seen: Vec<SeenProcess>) {
        let texts = seen.iter().map(|it| &it.facts).map(|it| {
            it.argv.iter().map(Vec::len).sum::<usize>() + it.cgroup.as_ref().map_or(0, String::len)
        });
        let bytes = texts.sum::<usize>() + size_of_val(&seen[..]);
        self.events.send(Event::Processes(seen), bytes);
    }

    fn samples(&mut self, Samples(encoded): Samples) {
        self.events.send_samples(encoded);
    }

    fn dump(&mut self, Samples(encoded): Samples) {
        self.keep_dump(encoded);
    }
}
