//! Commits on their way to another machine, and work on its way back.
//!
//! The far side keeps a *mirror* of the checkout: a repository without files, which has what was sent. Launches there
//! make their worktrees from it, as from any checkout. The near side is the user, so the mirror believes it. What comes
//! back is checked like anything that an agent wrote.

mod away;
mod incoming;
mod large;
mod mirror;
mod outgoing;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::away::Away;
pub(crate) use self::incoming::{Fetched, Offer};
pub(crate) use self::large::LargeFile;
pub(crate) use self::mirror::{Mirror, is_mirror, mirrors};
pub(crate) use self::outgoing::{Departure, send};
use super::git::Input;
use super::repo::{Repo, is_object_id, revisions};
use super::{settings, submodules};
use crate::error::Result;
use crate::git::Repository;

/// In a mirror, a ref below this holds each commit that was sent.
pub(super) const SENT: &str = "refs/muster/sent";

/// The far side, as the near side's git sees it.
pub(crate) trait Peer {
    /// Gives the reply. `upload` is sent after the request, and the bytes that come before the reply go to `download`.
    fn ask(
        &self,
        request: MirrorRequest,
        upload: Option<File>,
        download: &mut (dyn Write + Send),
    ) -> Result<MirrorReply>;
}

/// Each `path` is that of a submodule from the top of the checkout, or is empty for the checkout itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MirrorRequest {
    /// Makes what is missing of the mirror. Gives `repositories`.
    Open { project_file: Option<String>, identity: Vec<(String, String)>, parts: Vec<Part> },
    /// Gives those of `files` that the mirror lacks.
    Lacks { path: PathBuf, files: Vec<LargeFile> },
    /// Their contents follow, one after another.
    PutLarge { path: PathBuf, files: Vec<LargeFile> },
    /// A pack follows, which has the part's tips.
    PutPack { part: Part, tags: Vec<(String, String)> },
    /// Sends a pack with `tips`, less what `known` reaches. It sends nothing if it lacks them all.
    GetPack { path: PathBuf, tips: Vec<String>, known: Vec<String> },
    /// Sends the contents of those that it has, and gives these as `files`.
    GetLarge { path: PathBuf, files: Vec<LargeFile> },
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MirrorReply {
    /// For each part, the commits that its repository has, or `None` if it needs nothing.
    repositories: Vec<Option<Vec<String>>>,
    files: Vec<LargeFile>,
}

/// The checkout's repository, or a submodule's, with the commits that are to travel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    path: PathBuf,
    /// Its git directory, from the checkout's.
    git_dir: PathBuf,
    /// The first is to be its `HEAD`.
    tips: Vec<String>,
    /// The branch that `HEAD` is on, by its whole name.
    branch: Option<String>,
    /// The commits at which its history was cut.
    shallow: Vec<String>,
}

/// A submodule that a checkout has checked out.
struct Submodule {
    name: String,
    path: String,
    repo: Repo,
}

impl Repo {
    fn checked_out_submodules(&self) -> Result<Vec<Submodule>> {
        let open = |(name, path): (String, String)| {
            let top = self.top().join(&path);
            let place = Repository::containing(&top).filter(|found| found.top == top)?;
            let stays_inside = is_plain(Path::new(&name)) && is_plain(Path::new(&path));
            stays_inside.then(|| Submodule { name, path, repo: Repo::new(&self.git, place) })
        };
        Ok(submodules::declared(&self.git, self.top())?.into_iter().filter_map(open).collect())
    }

    /// Those of `ids` that are commits here.
    fn present(&self, ids: &[String]) -> Result<Vec<String>> {
        let ids: Vec<String> = ids.iter().filter(|id| is_object_id(id)).cloned().collect();
        if ids.is_empty() {
            return Ok(ids);
        }
        let offline = Self::new(&self.git.with([("GIT_ALLOW_PROTOCOL", "none".to_owned())]), self.place.clone());
        let found =
            offline.lines(&[], &["cat-file", "--batch-check=%(objecttype) %(objectname)"], &revisions(&ids, []))?;
        Ok(found.iter().filter_map(|line| line.strip_prefix("commit ")).map(str::to_owned).collect())
    }

    /// Writes a pack with `tips`, less what `known` reaches. It may refer to that.
    fn pack(&self, options: &[&str], tips: &[String], known: &[String], out: &mut dyn Write) -> Result<()> {
        let args =
            [&["pack-objects", "--quiet", "--stdout", "--delta-base-offset", "--revs", "--thin"], options].concat();
        let wanted = revisions(tips, &self.present(known)?);
        self.git.pipe(self.top(), &[], &args, Input::Bytes(wanted.as_bytes()), out)
    }

    /// The settings that name the user in a commit.
    fn identity(&self) -> Result<Vec<(String, String)>> {
        let all = settings::list(&self.git, self.top())?;
        let named = ["user.name", "user.email"].into_iter().filter_map(|key| settings::last(&all, key));
        Ok(named.map(|setting| (setting.key.clone(), setting.value.clone())).collect())
    }
}

/// Whether `path` leads only downward.
fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, std::path::Component::Normal(name) if name != ".git"))
}
