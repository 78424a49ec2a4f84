//! What an agent needs in order to reach its model, where hosts are limited or secrets are hidden.

use std::path::{Path, PathBuf};

use crate::model::Env;

#[derive(Clone, Debug, Default)]
pub(crate) struct ModelAccess {
    /// The URLs of its model and its login. Only the user's own settings count, never a project's.
    pub endpoints: Vec<String>,
    /// Glob patterns for the variables that hold its keys.
    pub variables: Vec<String>,
    /// The secrets that it reads, beside its [own stores](super::Runtime::secret_stores).
    pub files: Vec<PathBuf>,
    /// Proxy variables that its settings lay over the environment.
    pub proxy: Env,
}

/// A place that holds secrets.
#[derive(Clone, Debug)]
pub(crate) enum SecretStore {
    Always(PathBuf),
    /// A file of settings, which is hidden only if it seems to hold a key.
    Settings(PathBuf),
}

impl ModelAccess {
    pub fn add_hosts(&mut self, hosts: &[&str]) {
        self.endpoints.extend(hosts.iter().map(|host| format!("https://{host}")));
    }

    pub fn add_variables(&mut self, patterns: &[&str]) {
        self.variables.extend(patterns.iter().map(|&pattern| pattern.to_owned()));
    }

    pub fn needs_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|own| glob::Pattern::new(own).is_ok_and(|own| own.matches(name)))
    }

    /// Amazon Bedrock.
    pub fn add_bedrock(&mut self, region: Option<&str>, user_home: &Path) {
        let region = region.unwrap_or("us-east-1");
        let services = ["bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"];
        self.endpoints.extend(services.map(|service| format!("https://{service}.{region}.amazonaws.com")));
        self.add_variables(&["AWS_*"]);
        self.files.push(user_home.join(".aws"));
    }

    /// Google's Vertex AI.
    pub fn add_vertex(&mut self, region: Option<&str>, user_home: &Path) {
        self.add_hosts(&["aiplatform.googleapis.com", "oauth2.googleapis.com"]);
        self.endpoints.extend(region.map(|region| format!("https://{region}-aiplatform.googleapis.com")));
        self.add_variables(&["GOOGLE_*"]);
        self.files.push(user_home.join(".config/gcloud"));
    }
}
