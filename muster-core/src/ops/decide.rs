//! `approve`, `deny` and `interrupt`.

use super::call::ask;
use super::{Muster, far};
use crate::control::Call;
use crate::error::Result;
use crate::model::record::WaitingFor;

impl Muster {
    /// Approves the permission request that a session waits for, if it is `request` or none is
    /// named. Gives the request that was answered.
    pub async fn approve(&self, id: &str, request: Option<&str>) -> Result<WaitingFor> {
        self.decide(id, request, true).await
    }

    /// As [`approve`](Self::approve), but denies it.
    pub async fn deny(&self, id: &str, request: Option<&str>) -> Result<WaitingFor> {
        self.decide(id, request, false).await
    }

    async fn decide(&self, id: &str, request: Option<&str>, approve: bool) -> Result<WaitingFor> {
        let request = request.map(str::to_owned);
        match self.far(id)? {
            Some((machine, id)) => machine.ask(far::Call::Decide { id, request, approve }).await,
            None => ask(&self.live_session(id)?, Call::Decide { request, approve }).await,
        }
    }

    /// Cuts a session's turn short. Says whether there was one.
    pub async fn interrupt(&self, id: &str) -> Result<bool> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Interrupt { id }).await;
        }
        ask(&self.live_session(id)?, Call::Interrupt).await
    }
}
