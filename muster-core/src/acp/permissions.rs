//! Who answers an agent's requests for permission, and how.

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, SelectedPermissionOutcome, ToolKind,
};
use serde::{Deserialize, Serialize};

use crate::model::choice::{Network, Permissions};
use crate::runtime::ResolvedRequest;

/// What the level says. The agent itself refuses what its user's settings deny, and never asks about that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Policy {
    #[default]
    Ask,
    /// It may do anything, since it is in a fence or the user has bypassed permissions.
    Allow { is_offline: bool },
    /// It may look. Inside a fence, it may run commands and the tools of its MCP servers too.
    Look { is_confined: bool, is_offline: bool },
}

impl Policy {
    pub fn of(request: &ResolvedRequest) -> Self {
        let is_confined = request.sandbox.confines();
        let is_offline = is_confined && request.network == Network::Off;
        match request.permissions {
            Permissions::Deny => Self::Look { is_confined, is_offline },
            Permissions::Auto if is_confined => Self::Allow { is_offline },
            Permissions::Bypass => Self::Allow { is_offline },
            Permissions::Auto | Permissions::Normal => Self::Ask,
        }
    }

    /// Whether a tool of this kind may run, unless that is for a person to say.
    pub fn verdict(self, kind: ToolKind) -> Option<bool> {
        Some(match (self, kind) {
            (Self::Ask, _) => return None,
            (Self::Allow { is_offline } | Self::Look { is_offline, .. }, ToolKind::Fetch) => !is_offline,
            (Self::Allow { .. }, _) | (Self::Look { .. }, ToolKind::Read | ToolKind::Search | ToolKind::Think) => true,
            (Self::Look { is_confined, .. }, ToolKind::Execute | ToolKind::Other) => is_confined,
            (Self::Look { .. }, _) => false,
        })
    }
}

/// The option that answers for this once. Agents give them ids of their own, and "always" would change their settings.
pub(super) fn choose(options: &[PermissionOption], approve: bool) -> Option<RequestPermissionOutcome> {
    let wanted = if approve { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
    let chosen = options.iter().find(|option| option.kind == wanted);
    let selected = chosen.map(|option| SelectedPermissionOutcome::new(option.option_id.clone()));
    selected.map(RequestPermissionOutcome::Selected).or((!approve).then_some(RequestPermissionOutcome::Cancelled))
}
