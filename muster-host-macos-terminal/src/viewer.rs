//! The viewers: a window onto a session that runs elsewhere.

use muster_core::host::{Context, Description, HostError, Viewer, async_trait};

use crate::app::App;
use crate::automation::{Automation, SCRIPT_TIMEOUT};

pub(crate) struct AppViewer(pub App);

#[async_trait]
impl Viewer for AppViewer {
    fn describe(&self) -> Description {
        let mut description = Description::new(self.0.name(), format!("a window of {}", self.0.title()));
        description.rank = Some(match self.0 {
            App::Terminal => 30,
            App::Iterm2 => 20,
            App::Ghostty => 10,
        });
        description
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        self.0.check(context)?;
        match self.0 {
            App::Ghostty => self.0.tool(context, "open").map(drop),
            App::Terminal | App::Iterm2 => Ok(()),
        }
    }

    async fn open(&self, context: &Context, argv: &[String]) -> Result<(), HostError> {
        self.check(context).await?;
        let automation = Automation { app: self.0, context, time_limit: SCRIPT_TIMEOUT };
        match self.0 {
            App::Ghostty => automation.open_instance(argv).await,
            App::Terminal | App::Iterm2 => automation.open(argv).await.map(drop),
        }
    }
}
