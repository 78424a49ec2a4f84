//! Holds a launch to its own caps, to those of the launches above it, and to the day's.

use super::Supervisor;
use crate::error::Trace;
use crate::model::budget::DayCap;
use crate::model::choice::EndReason;
use crate::model::entry::Ending;
use crate::store::ChangeNotifier;

impl Supervisor {
    /// Says which cap has been reached, if one has.
    pub(super) async fn reached_cap(&self) -> Option<String> {
        let spent = self.claimed.spent().plus(self.context.tracker.status().usage);
        if let Some(reached) = self.claimed.job.caps.reached_by(spent) {
            return Some(format!("it {reached}"));
        }
        let budget = Some(self.limits.budget).filter(|budget| budget.is_shared)?;
        let (id, day) = (self.claimed.id, DayCap::new(budget.per_day, &self.own_env));
        self.recorder
            .writer
            .run(move |row| row.store.reached_cap(id, day.as_ref()))
            .await
            .or_trace("read the budget")?
    }

    pub(super) async fn budget_spent(&self) -> Ending {
        let mut changes = self.context.tracker.changes();
        loop {
            // Taken before the read, so that no change falls between that and the wait.
            let notifier = self.limits.budget.is_shared.then(|| ChangeNotifier::of(&self.home));
            changes.mark_unchanged();
            if let Some(reached) = self.reached_cap().await {
                // A check costs nothing, and may show that the work is done.
                let mut is_checking = self.rounds.is_checking.subscribe();
                is_checking.wait_for(|is_checking| !is_checking).await.expect("the supervisor holds the sender");
                return Ending::because(EndReason::Budget, reached);
            }
            let others_have_spent = async {
                match notifier {
                    Some(notifier) => notifier.changed(&[]).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                changed = changes.changed() => changed.expect("the tracker holds the sender"),
                () = others_have_spent => {}
            }
        }
    }
}
