//! A GraphQL request as a tree of fields, with its variables and fragments filled in.

use std::collections::HashMap;

use graphql_parser::query::{
    self, Definition, OperationDefinition, Selection, SelectionSet, TypeCondition,
};
use serde_json::{Map, Value};

use crate::workers::strict_json;

const MAX_REQUEST: usize = 1 << 20;
const MAX_QUERY: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
/// Fragments that repeat each other could otherwise make a small query very large.
const MAX_FIELDS: usize = 5000;

#[derive(Debug)]
pub struct Operation {
    pub is_query: bool,
    pub fields: Vec<Field>,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub alias: Option<String>,
    pub arguments: Value,
    /// The type named by the nearest fragment around it, within its parent.
    pub on: Option<String>,
    pub fields: Vec<Field>,
}

/// Every operation in the request, whichever of them it names. An error says why it cannot be read.
pub fn read(body: &[u8]) -> Result<Vec<Operation>, String> {
    let json = Some(body)
        .filter(|body| body.len() <= MAX_REQUEST)
        .and_then(strict_json::value);
    let json: Value = json.ok_or("its body is not JSON of at most 1 MiB with one meaning")?;
    let is_known = |key: &String| ["query", "variables", "operationName"].contains(&&**key);
    let text = json["query"].as_str().filter(|text| {
        text.len() <= MAX_QUERY && json.as_object().is_some_and(|all| all.keys().all(is_known))
    });
    let text = text.filter(|_| json["variables"].is_null() || json["variables"].is_object());
    // Parsers differ on where a comment and a block string end, and one could hide a mutation in either.
    let text = text.filter(|text| {
        !text.contains("\"\"\"")
            && !text
                .replace("\r\n", "")
                .contains(['\r', '\0', '\u{85}', '\u{2028}', '\u{2029}'])
    });
    let document =
        query::parse_query::<&str>(text.ok_or("its body is not one query with its variables")?);
    let document = document.map_err(|_| "its query cannot be parsed")?;
    let mut reader = Reader {
        fragments: HashMap::new(),
        variables: Map::new(),
        room: MAX_FIELDS,
    };
    for definition in &document.definitions {
        if let Definition::Fragment(fragment) = definition
            && reader.fragments.insert(fragment.name, fragment).is_some()
        {
            return Err("two fragments have one name".into());
        }
    }
    let mut operations = Vec::new();
    for definition in &document.definitions {
        let (is_query, declared, set) = match definition {
            Definition::Fragment(_) => continue,
            Definition::Operation(OperationDefinition::SelectionSet(set)) => (true, &[][..], set),
            Definition::Operation(OperationDefinition::Query(it)) => {
                (true, &it.variable_definitions[..], &it.selection_set)
            }
            Definition::Operation(OperationDefinition::Mutation(it)) => {
                (false, &it.variable_definitions[..], &it.selection_set)
            }
            Definition::Operation(OperationDefinition::Subscription(it)) => {
                (false, &it.variable_definitions[..], &it.selection_set)
            }
        };
        reader.variables.clear();
        for variable in declared {
            let default = variable
                .default_value
                .as_ref()
                .map(|value| reader.value(value))
                .transpose()?;
            let value = json["variables"]
                .get(variable.name)
                .cloned()
                .or(default)
                .unwrap_or_default();
            reader.spend(value.to_string().len() / 1024)?;
            if reader
                .variables
                .insert(variable.name.into(), value)
                .is_some()
            {
                return Err("two variables have one name".into());
            }
        }
        operations.push(Operation {
            is_query,
            fields: reader.fields(set, None, 0)?,
        });
    }
    Some(operations)
        .filter(|all| !all.is_empty())
        .ok_or("it has no operation".into())
}

struct Reader<'a> {
    fragments: HashMap<&'a str, &'a query::FragmentDefinition<'a, &'a str>>,
    variables: Map<String, Value>,
    room: usize,
}

impl<'a> Reader<'a> {
    fn spend(&mut self, fields: usize) -> Result<(), String> {
        self.room = self
            .room
            .checked_sub(fields)
            .ok_or("its query is too large")?;
        Ok(())
    }

    fn fields(
        &mut self,
        set: &'a SelectionSet<'a, &'a str>,
        on: Option<&str>,
        depth: usize,
    ) -> Result<Vec<Field>, String> {
        let mut fields = Vec::new();
        for selection in &set.items {
            self.spend(if depth < MAX_DEPTH { 1 } else { usize::MAX })?;
            let (inner, condition) = match selection {
                Selection::Field(field) => {
                    let arguments = field.arguments.iter().map(|(name, value)| (*name, value));
                    fields.push(Field {
                        name: field.name.into(),
                        alias: field.alias.map(Into::into),
                        arguments: self.object(arguments)?,
                        on: on.map(Into::into),
                        fields: self.fields(&field.selection_set, None, depth + 1)?,
                    });
                    continue;
                }
                Selection::InlineFragment(fragment) => {
                    (&fragment.selection_set, fragment.type_condition.as_ref())
                }
                Selection::FragmentSpread(spread) => {
                    let fragment = *self
                        .fragments
                        .get(spread.fragment_name)
                        .ok_or("a fragment is missing")?;
                    (&fragment.selection_set, Some(&fragment.type_condition))
                }
            };
            fields.extend(self.fields(
                inner,
                condition.map(|TypeCondition::On(name)| *name).or(on),
                depth + 1,
            )?);
        }
        Ok(fields)
    }

    fn object(
        &mut self,
        pairs: impl Iterator<Item = (&'a str, &'a query::Value<'a, &'a str>)>,
    ) -> Result<Value, String> {
        let mut object = Map::new();
        for (name, value) in pairs {
            if object.insert(name.into(), self.value(value)?).is_some() {
                return Err("an argument is given twice".into());
            }
        }
        Ok(object.into())
    }

    fn value(&mut self, value: &'a query::Value<'a, &'a str>) -> Result<Value, String> {
        Ok(match value {
            query::Value::Variable(name) => {
                let value = self.variables.get(*name).cloned().unwrap_or_default();
                self.spend(1 + value.to_string().len() / 1024)?;
                value
            }
            query::Value::Int(number) => number.as_i64().into(),
            query::Value::Float(number) => (*number).into(),
            query::Value::String(text) => text.clone().into(),
            query::Value::Boolean(flag) => (*flag).into(),
            query::Value::Null => Value::Null,
            query::Value::Enum(name) => (*name).into(),
            query::Value::List(items) => items
                .iter()
                .map(|item| self.value(item))
                .collect::<Result<_, _>>()?,
            query::Value::Object(fields) => {
                self.object(fields.iter().map(|(name, value)| (*name, value)))?
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_could_grow_without_bound_is_refused() {
        let read = |query: String| read(json!({"query": query}).to_string().as_bytes());
        assert!(read("{...a} fragment a on Q {b ...a}".into()).is_err());
        assert!(read(format!("{}{}", "{a".repeat(10_000), "}".repeat(10_000))).is_err());
        assert!(
            read(format!(
                "{{a(b:{}{})}}",
                "[".repeat(10_000),
                "]".repeat(10_000)
            ))
            .is_err()
        );
        assert!(read("#\r{a}\nmutation{b}".into()).is_err());
        let doubling: String = (0..25)
            .map(|n| format!("fragment f{n} on Q {{...f{0} ...f{0}}}", n + 1))
            .collect();
        assert!(read(format!("{{...f0}} {doubling} fragment f25 on Q {{a}}")).is_err());
    }

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_graphql_requests() {
        let query = r#"query Q($a: String = "x") { b(c: $a, d: {e: [1]}) { ...f ... on T { g } } } fragment f on T { h: i }"#;
        let samples = [
            json!({"query": query, "variables": {"a": "y"}}),
            json!({"query": "mutation { a }"}),
        ];
        crate::base::fuzz::bytes(
            3000,
            &samples.map(|sample| sample.to_string().into_bytes()),
            |body| {
                let Ok(operations) = read(body) else {
                    return false;
                };
                let text = serde_json::from_slice::<Value>(body).unwrap()["query"].to_string();
                assert!(!text.starts_with("\"mutation ") || !operations[0].is_query);
                true
            },
        );
    }
    crate::base::fuzz::target!(fuzz_graphql_requests);
}
