//! Where an agent's OAuth tokens are kept, and the copy with placeholders that the cage gets.
//!
//! A login that was made in a cage lives in blindado's state. Without one, the login that the agent
//! has outside the cage is used where it lies: a refresh spends the old token, so a copy would log
//! one of the two out.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::agent::{LoginAccess, OAuth};
use super::placeholder::placeholder;
use crate::base::dirs::{self, Dirs};
use crate::base::text;
use crate::host::config::OnDisk;
use crate::policy::Policy;

const VERSION: u64 = 1;
const MAX_FILE: u64 = 1 << 20;

pub struct Store {
    pub oauth: OAuth,
    own: PathBuf,
    /// The agent's own login file outside the cage. It is none if the cage can see that file.
    owners: Option<PathBuf>,
}

/// A login, in the form of the agent's own file.
pub struct Saved {
    document: Value,
    /// It is in the agent's own file, outside the cage.
    pub borrowed: bool,
    pub access: String,
    pub refresh: Option<String>,
}

pub fn now_ms() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().as_millis() as u64
}

/// An OpenID token with its claims, which agents read, and without the signature that makes it a
/// credential.
pub fn unsigned(token: &Value) -> Value {
    match Vec::from_iter(token.as_str().unwrap_or_default().split('.'))[..] {
        [header, claims, _] => format!("{header}.{claims}.blindado").into(),
        _ => placeholder("", "id-token").into(),
    }
}

impl Store {
    pub fn new(dirs: &Dirs, policy: &Policy, agent: &str, access: &LoginAccess) -> Self {
        let own = dirs.state.join("logins").join(format!("{agent}.json"));
        let owners = access.owners_folder.join(&access.oauth.file);
        // A refresh replaces the file, which drops its mask, and the cage can ask for one at will.
        let shown = policy.cage_may_see(&owners);
        if shown && owners.exists() && !own.exists() {
            text::warn(format!(
                "warning: your login is not lent to the agent, since the cage is shown the folder of {}; \
                 show only the subfolders that it needs",
                owners.display()
            ));
        }
        Self {
            own,
            owners: (!shown).then_some(owners),
            oauth: access.oauth.clone(),
        }
    }

    pub fn access_placeholder(&self) -> String {
        placeholder(&self.oauth.access_prefix, "access-token")
    }

    pub fn refresh_placeholder(&self) -> String {
        placeholder("", "refresh-token")
    }

    pub fn access_token(&self) -> Result<Option<String>> {
        Ok(self.load()?.map(|saved| saved.access))
    }

    pub fn load(&self) -> Result<Option<Saved>> {
        if let Some(mut own) = read_json(&self.own)? {
            ensure!(
                own["version"] == VERSION,
                "{} is from another version of blindado; delete it and log in again",
                self.own.display()
            );
            return Ok(self.saved(own["login"].take(), false));
        }
        // An unreadable file means no login, as it does to the agent itself.
        let owners = self.owners.as_ref().and_then(|file| read_json(file).ok()?);
        Ok(owners.and_then(|document| self.saved(document, true)))
    }

    fn saved(&self, document: Value, borrowed: bool) -> Option<Saved> {
        let token = |pointer| {
            Some(
                document
                    .pointer(pointer)?
                    .as_str()
                    .filter(|text| !text.is_empty())?
                    .to_owned(),
            )
        };
        Some(Saved {
            access: token(&self.oauth.fields.access)?,
            refresh: token(&self.oauth.fields.refresh),
            document,
            borrowed,
        })
    }

    pub fn expires_ms(&self, saved: &Saved) -> Option<u64> {
        saved
            .document
            .pointer(self.oauth.fields.expires_ms.as_ref()?)?
            .as_u64()
    }

    pub fn scope(&self, saved: &Saved) -> Option<String> {
        let scopes = saved
            .document
            .pointer(self.oauth.fields.scopes.as_ref()?)?
            .as_array()?;
        Some(Vec::from_iter(scopes.iter().filter_map(Value::as_str)).join(" "))
    }

    /// Records a token endpoint's answer, as the renewal of `old` or as a new login.
    pub fn save(&self, old: Option<&Saved>, grant: &Map<String, Value>) -> Result<()> {
        let (mut document, borrowed) = match old {
            None => (json!({}), false),
            // The agent outside takes no lock of ours, and may have written since `old` was read.
            Some(old) => match self.load()?.filter(|now| now.refresh == old.refresh) {
                Some(now) => (now.document, now.borrowed),
                None => return Ok(()),
            },
        };
        let fields = &self.oauth.fields;
        let lifetime = grant.get("expires_in").and_then(Value::as_u64);
        let expires =
            lifetime.map(|seconds| json!(now_ms().saturating_add(seconds.saturating_mul(1000))));
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let scope = grant.get("scope").and_then(Value::as_str);
        for (pointer, value) in [
            (Some(&fields.access), grant.get("access_token").cloned()),
            (
                Some(&fields.refresh),
                grant
                    .get("refresh_token")
                    .filter(|token| token.is_string())
                    .cloned(),
            ),
            (fields.id.as_ref(), grant.get("id_token").cloned()),
            (fields.expires_ms.as_ref(), expires),
            (fields.granted.as_ref(), Some(now.to_string().into())),
            (
                fields.scopes.as_ref(),
                scope.map(|scope| scope.split(' ').collect()),
            ),
        ] {
            if let (Some(pointer), Some(value)) = (pointer, value) {
                put(&mut document, pointer, value);
            }
        }
        if let Some(owners) = self.owners.as_ref().filter(|_| borrowed) {
            return dirs::save_private(&owners.canonicalize()?, document.to_string().as_bytes());
        }
        let own = json!({"version": VERSION, "login": document});
        dirs::save_private(&self.own, own.to_string().as_bytes())
    }

    /// Waits until no other run is changing this login.
    pub async fn lock(&self) -> Result<File> {
        dirs::create_private(self.own.parent().context("no parent folder")?)?;
        let lock = File::create(self.own.with_extension("lock"))?;
        while let Err(error) = lock.try_lock() {
            ensure!(matches!(error, fs::TryLockError::WouldBlock), error);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(lock)
    }

    /// Writes the agent's login file in its state folder, where the cage may have left anything.
    /// What else the agent keeps in that file stays.
    pub fn show(&self, saved: Option<&Saved>, state: &Path) -> Result<()> {
        let (path, fields) = (state.join(&self.oauth.file), &self.oauth.fields);
        let old = read_from_cage(&path);
        let Some(saved) = saved else {
            let ours = old
                .pointer(&fields.access)
                .is_some_and(|token| *token == self.access_placeholder());
            if ours {
                fs::remove_file(&path)?;
            }
            return Ok(());
        };
        let mut shown = old.clone();
        put(&mut shown, &fields.access, self.access_placeholder().into());
        put(
            &mut shown,
            &fields.refresh,
            json!(saved.refresh.as_ref().map(|_| self.refresh_placeholder())),
        );
        for pointer in fields
            .shown
            .iter()
            .chain(&fields.expires_ms)
            .chain(&fields.granted)
            .chain(&fields.scopes)
        {
            if let Some(value) = saved.document.pointer(pointer) {
                put(&mut shown, pointer, value.clone());
            }
        }
        if let Some(pointer) = &fields.id
            && let Some(token) = saved.document.pointer(pointer)
        {
            put(&mut shown, pointer, unsigned(token));
        }
        if shown == old {
            return Ok(());
        }
        if path.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
            fs::remove_dir_all(&path)?;
        }
        dirs::write_private(&path, shown.to_string().as_bytes())
    }
}

fn read_json(path: &Path) -> Result<Option<Value>> {
    match text::read(path, MAX_FILE) {
        Err(error) if text::is_not_found(&error) => Ok(None),
        text => serde_json::from_str::<Map<_, _>>(&text?)
            .map(|object| Some(object.into()))
            .ok()
            .with_context(|| format!("{} is damaged; delete it and log in again", path.display())),
    }
}

/// Reads a file that the cage can write. A symlink is not followed, because it could lead to the
/// real tokens.
fn read_from_cage(path: &Path) -> Value {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path);
    let read =
        |file: File| serde_json::from_reader(std::io::BufReader::new(file.take(MAX_FILE))).ok();
    file.ok().and_then(read).unwrap_or_default()
}

/// Sets the place that a JSON pointer names, making the objects on the way.
fn put(document: &mut Value, pointer: &str, value: Value) {
    let place = pointer.split('/').skip(1).fold(document, |place, key| {
        if !place.is_object() {
            *place = json!({});
        }
        &mut place[key]
    });
    *place = value;
}
