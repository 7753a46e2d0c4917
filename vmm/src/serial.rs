//! COM1, the kernel's console.

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Arc, Mutex};

use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};

use crate::interrupt::InterruptLine;
use crate::running::lock;

struct Line(Box<dyn InterruptLine>);

impl Trigger for Line {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.0.pulse();
        Ok(())
    }
}

type Uart = Serial<Line, NoEvents, Box<dyn Write + Send>>;

#[derive(Clone)]
pub struct SerialPort(Arc<Mutex<Uart>>);

impl SerialPort {
    pub(crate) fn new(line: Box<dyn InterruptLine>, output: Box<dyn Write + Send>) -> Self {
        Self(Arc::new(Mutex::new(Serial::new(Line(line), output))))
    }

    /// Types into the console, and returns how many bytes it took: none until a driver listens.
    pub fn send(&self, bytes: &[u8]) -> usize {
        const IER_RECEIVED_DATA: u8 = 1 << 0;
        const MCR_RTS: u8 = 1 << 1;
        let mut uart = lock(&self.0);
        let state = uart.state();
        // Linux empties the FIFO while it opens the port, and raises RTS once it is done.
        if state.interrupt_enable & IER_RECEIVED_DATA == 0 || state.modem_control & MCR_RTS == 0 {
            return 0;
        }
        uart.enqueue_raw_bytes(bytes).unwrap_or(0)
    }

    pub(crate) fn read(&self, register: u8) -> u8 {
        lock(&self.0).read(register)
    }

    pub(crate) fn write(&self, register: u8, value: u8) {
        // A real UART cannot tell either that nobody listens.
        let _ = lock(&self.0).write(register, value);
    }
}
