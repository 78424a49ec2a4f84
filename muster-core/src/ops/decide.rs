//! `approve`, `deny` and `interrupt`.

use super::Muster;
use super::call::ask;
use crate::control::Call;
use crate::error::Result;
use crate::model::record::WaitingFor;

impl Muster {
    /// Approves the permission request that a session waits for, if it is `request` or none is
    /// named. Gives the request that was answered.
    pub async fn approve(&self, id: &str, request: Option<&str>) -> Result<WaitingFor> {
        ask(&self.live_session(id)?, Call::Decide { request: request.map(str::to_owned), approve: true }).await
    }

    /// As [`approve`](Self::approve), but denies it.
    pub async fn deny(&self, id: &str, request: Option<&str>) -> Result<WaitingFor> {
        ask(&self.live_session(id)?, Call::Decide { request: request.map(str::to_owned), approve: false }).await
    }

    /// Cuts a session's turn short. Says whether there was one.
    pub async fn interrupt(&self, id: &str) -> Result<bool> {
        ask(&self.live_session(id)?, Call::Interrupt).await
    }
}
