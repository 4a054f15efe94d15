//! Gemini CLI's key, which may be in a `.env` file.

use anyhow::{Result, ensure};

use super::{Choice, Setting};
use crate::host::agents::settings;
use crate::host::credentials::Variables;

pub fn choose(setting: &Setting) -> Result<Choice> {
    let mut variables = Variables::default();
    let (project, own) = (setting.project, setting.folder());
    let files = [
        project.join(".gemini"),
        project.into(),
        own.into(),
        setting.home.into(),
    ];
    // It reads only the first of these files. The project's are hidden in the cage, so all count here.
    for folder in files {
        variables
            .under
            .extend(setting.dotenv(&folder.join(".env"))?);
    }
    let own = settings::read_table(&own.join("settings.json"))?;
    let login = own["security"]["auth"]["selectedType"].as_str();
    let is_cloud = match login {
        Some(login) => ["vertex-ai", "compute-default-credentials", "cloud-shell"].contains(&login),
        None => variables.is_on("GOOGLE_GENAI_USE_VERTEXAI"),
    };
    ensure!(
        !is_cloud,
        "its settings choose Vertex AI or a machine's own account; only a Gemini key and a Google login are brokered"
    );
    Ok(setting.usual(variables))
}
