//! The schema of a tool's arguments, in the small part of JSON Schema that every model's API takes.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub(super) fn of<A: JsonSchema>() -> Map<String, Value> {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    let object = schema.ensure_object();
    object.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    let arguments = object.entry("properties").or_insert(json!({}));
    arguments.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(simplify);
    if let Some(runtime) = arguments.get_mut("runtime") {
        let names: Vec<String> = muster_core::runtimes().iter().map(|runtime| format!("`{}`", runtime.name)).collect();
        runtime["description"] = format!("{}, or a runtime from the config.", names.join(", ")).into();
    }
    object.insert("additionalProperties".into(), false.into());
    object.clone()
}

/// An optional argument is one that is left out, not a union with null; a choice of words is an `enum`.
fn simplify(argument: &mut Value) {
    let mut about: Vec<String> = argument["description"].as_str().map(str::to_owned).into_iter().collect();
    if argument["anyOf"][1] == json!({"type": "null"}) {
        *argument = argument["anyOf"][0].take();
    }
    if argument["type"][1] == "null" {
        argument["type"] = argument["type"][0].take();
    }
    if let Some(choices) = argument["oneOf"].as_array() {
        let meaning =
            |choice: &Value| Some(format!("`{}`: {}", choice["const"].as_str()?, choice["description"].as_str()?));
        about.extend(choices.iter().filter_map(meaning));
        *argument =
            json!({"type": "string", "enum": choices.iter().map(|choice| &choice["const"]).collect::<Vec<_>>()});
    }
    if !about.is_empty() {
        argument["description"] = about.join(" ").into();
    }
}
