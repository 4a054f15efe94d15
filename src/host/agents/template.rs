//! The files that a preset writes for its agent: what was there, and what the cage needs in them.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::hook::Protocol;
use super::settings::{Format, Table, remove_credentials};
use crate::policy::secrets::{self, Known};

/// Claude Code remembers an approved key by this many last characters.
const TAIL: usize = 20;

/// A setting of the owner's that the cage gets with another value.
#[derive(Clone)]
pub struct Edit {
    /// As the preset names it.
    pub file: String,
    pub path: Vec<String>,
    /// Null removes the setting.
    pub value: Value,
}

impl Edit {
    pub fn new(file: &str, path: &[&str], value: Value) -> Self {
        let path = path.iter().map(|&key| key.to_owned()).collect();
        let file = file.into();
        Self { file, path, value }
    }

    pub fn apply(&self, mut settings: &mut Table) -> Option<()> {
        let (last, above) = self.path.split_last()?;
        for key in above {
            let table = settings.entry(key).or_insert(Table::new().into());
            settings = table.as_object_mut()?;
        }
        match &self.value {
            Value::Null => settings.shift_remove(last),
            value => settings.insert(last.clone(), value.clone()),
        };
        Some(())
    }
}

/// One step in the making of a file. Several with one name apply in order.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Template {
    pub name: String,
    #[serde(rename = "if")]
    only_if: Option<String>,
    unless: Option<String>,
    /// In a state folder: start from the owner's file of that name, instead of the cage's own.
    pub from_owner: bool,
    pub read_only: bool,
    /// With `from_owner`: the top-level keys whose values, once changed in a cage, last until the
    /// owner changes them outside.
    pub keep: Vec<String>,
    /// Top-level keys to leave out.
    remove: Vec<String>,
    /// Settings that give way to those in the file.
    default: Table,
    /// Settings that take the place of those in the file. Lists are joined.
    merge: Table,
    /// The whole of a file that is neither JSON nor TOML.
    text: Option<String>,
}

/// What placeholders and conditions stand for, in one run.
#[derive(Clone, Default)]
pub struct Facts {
    pub project: String,
    pub cwd: String,
    pub rules: String,
    pub hook: Option<String>,
    /// The variables that the preset and the broker give the cage.
    pub env: Vec<(String, String)>,
    /// What the owner has allowed, such as `web_search`.
    pub allowed: Vec<String>,
    /// The names of settings that hold keys, whatever they look like.
    pub withheld: Vec<String>,
    pub edits: Vec<Edit>,
}

/// The text that a file starts from.
pub enum Start {
    /// The cage's own, which is dropped if it makes no sense.
    Cage(String),
    /// The machine's, which every user can read.
    System(String),
    /// The owner's, which may hold credentials.
    Owner(String),
}

impl Template {
    pub fn check(&self, hook: Option<Protocol>) -> Result<()> {
        let name = &self.name;
        ensure!(!name.is_empty(), "a file has no `name`");
        if Format::of(name) == Format::Text {
            ensure!(
                self.merge.is_empty() && self.default.is_empty(),
                "`{name}` is neither JSON nor TOML, so it takes `text`, not `merge` or `default`"
            );
        } else {
            ensure!(self.text.is_none(), "`{name}` takes `merge`, not `text`");
        }
        let all = serde_json::json!([self.merge, self.default, self.text]);
        ensure!(
            hook.is_some() || !all.to_string().contains("{hook}"),
            "`{name}` uses {{hook}}, and the preset names no `hook`"
        );
        Ok(())
    }
}

/// The templates of each file, in order.
pub fn by_file(templates: &[Template]) -> Vec<Vec<&Template>> {
    let mut files: Vec<Vec<&Template>> = Vec::new();
    for template in templates {
        match files.iter_mut().find(|file| file[0].name == template.name) {
            Some(file) => file.push(template),
            None => files.push(vec![template]),
        }
    }
    files
}

impl Facts {
    /// The contents of one file. None if it would say nothing.
    pub fn render(&self, file: &[&Template], start: Start) -> Result<Option<String>> {
        let format = Format::of(&file[0].name);
        let steps = file.iter().copied().filter(|step| {
            step.only_if.as_ref().is_none_or(|fact| self.holds(fact))
                && !step.unless.as_ref().is_some_and(|fact| self.holds(fact))
        });
        if format == Format::Text {
            let mut text = match start {
                Start::Owner(text) => secrets::redact(&text, &Known::default()),
                Start::Cage(text) | Start::System(text) => text,
            };
            for step in steps {
                text = without_entries(&text, &step.remove);
                let filled = step.text.as_ref().and_then(|new| self.fill(new, &text));
                text = filled.unwrap_or(text);
            }
            return Ok(Some(text).filter(|text| !text.is_empty()));
        }
        let mut settings = match start {
            Start::Cage(text) => format
                .parse(text)
                .ok()
                .filter(|settings| format.write(settings).is_ok())
                .unwrap_or_default(),
            Start::System(text) => format.parse(text)?,
            Start::Owner(text) => {
                let mut settings = format.parse(text)?;
                remove_credentials(&mut settings, &self.withheld);
                settings
            }
        };
        for step in steps {
            settings.retain(|key, _| !step.remove.contains(key));
            self.merge(&mut settings, &step.default, false);
            self.merge(&mut settings, &step.merge, true);
        }
        for edit in self.edits.iter().filter(|edit| edit.file == file[0].name) {
            edit.apply(&mut settings);
        }
        (!settings.is_empty())
            .then(|| format.write(&settings))
            .transpose()
    }

    fn holds(&self, fact: &str) -> bool {
        self.variable(fact).is_some() || self.allowed.iter().any(|name| name == fact)
    }

    fn variable(&self, wanted: &str) -> Option<&str> {
        let (_, value) = self.env.iter().find(|(name, _)| name == wanted)?;
        Some(value)
    }

    /// None if it needs a variable that the agent does not get. What is filled in is not read
    /// again, since a folder's name may look like a placeholder.
    fn fill(&self, template: &str, before: &str) -> Option<String> {
        let mut parts = template.split('{');
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').unwrap_or_default();
            let value = match name.split_once(':').unwrap_or((name, "")) {
                ("project", "") => &self.project,
                ("cwd", "") => &self.cwd,
                ("rules", "") => &self.rules,
                ("hook", "") => self.hook.as_ref()?,
                ("before", "") => before,
                ("env", variable) => self.variable(variable)?,
                ("tail", variable) => {
                    let value = self.variable(variable)?;
                    value.get(value.len().saturating_sub(TAIL)..)?
                }
                _ => {
                    filled.extend(["{", part]);
                    continue;
                }
            };
            filled.extend([value, rest]);
        }
        Some(filled)
    }

    fn filled(&self, template: &Value, before: Option<&Value>) -> Option<Value> {
        Some(match template {
            Value::String(text) => {
                let before = before.and_then(Value::as_str).unwrap_or_default();
                self.fill(text, before)?.into()
            }
            Value::Array(items) => {
                (items.iter().filter_map(|item| self.filled(item, None))).collect()
            }
            Value::Object(fields) => {
                let mut table = Table::new();
                self.merge(&mut table, fields, true);
                table.into()
            }
            other => other.clone(),
        })
    }

    fn merge(&self, into: &mut Table, template: &Table, replace: bool) {
        for (key, wanted) in template {
            let Some(key) = self.fill(key, "") else {
                continue;
            };
            match (into.get_mut(&key), wanted) {
                (Some(Value::Object(table)), Value::Object(wanted)) => {
                    self.merge(table, wanted, replace)
                }
                (Some(_), _) if !replace => {}
                (Some(Value::Array(items)), Value::Array(wanted)) => {
                    for item in wanted.iter().filter_map(|item| self.filled(item, None)) {
                        if !items.contains(&item) {
                            items.push(item);
                        }
                    }
                }
                (before, _) => {
                    let value = self.filled(wanted, before.as_deref());
                    into.extend(value.map(|value| (key, value)));
                }
            }
        }
    }
}

/// Drops the `key: value` and `key = value` lines of these keys, with the lines that belong to them.
fn without_entries(text: &str, keys: &[String]) -> String {
    let mut dropped_at = None;
    let keep = |line: &&str| {
        let words = line.trim_start();
        let indent = line.len() - words.len();
        let is_part = |at| indent > at || words.is_empty() || words.starts_with(['-', '#', ']']);
        if dropped_at.is_some_and(is_part) {
            return false;
        }
        let key = words.split_once([':', '=']).map(|(key, _)| key);
        let key = key.map(|key| key.trim_matches(['#', '"', '\'', ' ', '\t']));
        let is_named = keys.iter().any(|named| Some(named.as_str()) == key);
        dropped_at = is_named.then_some(indent);
        !is_named
    };
    text.split_inclusive('\n').filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(steps: &[&str], start: Start) -> Result<Option<String>> {
        let facts = Facts {
            project: "/a \"{rules}\"".into(),
            rules: "Rules".into(),
            env: vec![("KEY".into(), "placeholder".into())],
            ..Facts::default()
        };
        let steps: Vec<Template> = steps.iter().map(|s| toml::from_str(s).unwrap()).collect();
        facts.render(&by_file(&steps)[0], start)
    }

    #[test]
    fn the_owners_settings_keep_all_but_their_credentials() {
        let steps = [
            "name = 'a.json'\ndefault = { theme = 'light', font = 'mono' }\nmerge.list = [{ in = '{project}' }]",
            "name = 'a.json'\nif = 'KEY'\nmerge = { key = '{env:KEY}', other = '{env:UNSET}', note = '{rules} {before} {x}' }",
            "name = 'a.json'\nunless = 'KEY'\nremove = ['theme']",
        ];
        let owners = "// mine\r\n{\"theme\": \"ñ\", \"list\": [1,], \"note\": \"a//b\", \"p\": {\"apiKey\": \"x\"}}";
        let made = render(&steps, Start::Owner(owners.into())).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&made.unwrap()).unwrap(),
            json!({"theme": "ñ", "font": "mono", "list": [1, {"in": "/a \"{rules}\""}], "p": {},
                "key": "placeholder", "note": "Rules a//b {x}"})
        );
    }

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_agent_settings() {
        let samples = [
            "/* c */ {\"hooks\": {\"on\": false}, \"a\": [1.5, null, \"é//\",],} // d",
            "hooks = [1]\nt = 2020-01-01T00:00:00Z\n[[a.\"b c\"]]\nd = { e = '''é''', f = 1e9 }\n",
        ];
        crate::base::fuzz::text(500, &samples, |text| {
            // Whatever the cage left in its file, the next run starts, with the preset's settings.
            let kept = ["a.json", "a.toml"].map(|name| {
                let step = format!("name = '{name}'\nmerge.hooks.on = true");
                let made = render(&[&step], Start::Cage(text.into())).unwrap();
                let settings = Format::of(name).parse(made.unwrap()).unwrap();
                assert_eq!(settings["hooks"]["on"], true);
                settings.len() > 1
            });
            kept.contains(&true)
        });
    }
    crate::base::fuzz::target!(fuzz_agent_settings);

    #[test]
    fn a_broken_file_is_an_error_only_if_it_is_the_owners() {
        let (step, broken) = (["name = 'a.toml'"], "a = 1\ntoken = s3cret");
        assert_eq!(render(&step, Start::Cage(broken.into())).unwrap(), None);
        let error = render(&step, Start::Owner(broken.into())).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains("line 2") && !error.contains("s3cret"),
            "{error}"
        );
    }

    #[test]
    fn a_number_that_cannot_be_written_again_stops_a_run_only_if_it_is_the_owners() {
        let step = ["name = 'a.toml'"];
        for text in [" g = '''oo'''\nks0= nan\nt = 2", "a.b = [-inf]"] {
            assert_eq!(render(&step, Start::Cage(text.into())).unwrap(), None);
            let error = render(&step, Start::Owner(text.into())).unwrap_err();
            assert!(error.to_string().contains("`nan` or `inf`"), "{error}");
        }
    }

    #[test]
    fn an_entry_of_a_text_file_goes_with_its_list() {
        let step = ["name = 'a.yml'\nremove = ['keys']"];
        let owners = "model: m\r\n'keys':\r\n- a=1\r\n\r\n  - b=2\r\ndark: true\r\n#keys: [c]\r\n";
        let made = render(&step, Start::Owner(owners.into())).unwrap();
        assert_eq!(made.unwrap(), "model: m\r\ndark: true\r\n");
    }
}
