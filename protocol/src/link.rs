//! The two ends of whatever carries calls.

use std::sync::Arc;

use crate::{Call, Refused, Request};

/// The engine's end.
pub trait Transport: Send + Sync {
    /// Makes a call, and lends the answer to `answered`, which must make no call of its own.
    fn call(
        &self,
        call: Call,
        payload: &[u8],
        answered: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Refused>;
}

/// The front end's end.
pub trait Service: Send + Sync {
    /// Appends the answer to `answer`, which starts empty.
    fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused>;

    /// Whether the run is to be abandoned without waiting for the engine.
    fn is_abandoned(&self) -> bool;
}

/// The engine's one way out. Each call waits for its reply.
#[derive(Clone)]
pub struct Link(Arc<dyn Transport>);

impl Link {
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self(Arc::new(transport))
    }

    /// Lends the reply to `read`, which must neither call nor log.
    pub fn borrow_reply<R: Request, T>(
        &self,
        request: R,
        mut read: impl FnMut(R::Reply<'_>) -> T,
    ) -> Result<T, Refused> {
        let ((call, payload), mut value) = (request.into_call(), None);
        self.0.call(call, payload, &mut |answer| {
            value = postcard::from_bytes(answer).ok().map(&mut read);
        })?;
        value.ok_or(Refused)
    }

    /// For a reply that borrows nothing.
    pub fn ask<T, R: for<'r> Request<Reply<'r> = T>>(&self, request: R) -> Result<T, Refused> {
        self.borrow_reply(request, |reply| reply)
    }

    /// For a call with an empty reply. If it fails, the front end ends the run by itself.
    pub fn tell(&self, request: impl for<'r> Request<Reply<'r> = ()>) {
        let _ = self.ask(request);
    }
}
