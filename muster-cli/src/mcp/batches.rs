//! Gathers the responses to a JSON-RPC batch of requests, which go out together.

use serde_json::Value;

#[derive(Default)]
pub(super) struct Batches(Vec<Batch>);

struct Batch {
    owed: Vec<Value>,
    responses: Vec<Value>,
}

impl Batches {
    pub fn begin(&mut self, owed: Vec<Value>) {
        self.0.extend((!owed.is_empty()).then_some(Batch { owed, responses: Vec::new() }));
    }

    /// What to write for a message of the server's: itself, nothing yet, or its whole batch.
    pub fn take(&mut self, message: Value) -> Option<Value> {
        match message.get("method").is_none().then(|| self.mark_answered(&message["id"])).flatten() {
            Some(batch) => {
                batch.responses.push(message);
                self.take_whole()
            }
            None => Some(message),
        }
    }

    /// A request that the client cancels gets no response, so its batch may be whole now.
    pub fn take_notification(&mut self, notification: &Value) -> Option<Value> {
        let cancelled =
            notification["params"].get("requestId").filter(|_| notification["method"] == "notifications/cancelled");
        self.mark_answered(cancelled?)?;
        self.take_whole()
    }

    fn mark_answered(&mut self, id: &Value) -> Option<&mut Batch> {
        self.0.iter_mut().find_map(|batch| {
            batch.owed.remove(batch.owed.iter().position(|owed| owed == id)?);
            Some(batch)
        })
    }

    fn take_whole(&mut self) -> Option<Value> {
        let whole = self.0.extract_if(.., |batch| batch.owed.is_empty()).next()?;
        (!whole.responses.is_empty()).then(|| whole.responses.into())
    }
}
