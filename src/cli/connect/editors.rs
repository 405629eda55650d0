//! The clients whose settings are in a file or a panel, and not in variables.

use serde_json::{Value, json};

use super::GatewayAccess;
use super::choice::ChosenModel;
use super::script::Script;
use crate::cli::CommandResult;

const KEY: &str = "your key for the gateway, or any text if it asks for none";
/// Zed insists on a context window.
const USUAL_WINDOW: u64 = 128_000;

pub fn cursor(
    GatewayAccess { url, models, .. }: &GatewayAccess,
    out: &mut Script,
) -> CommandResult {
    let model = models.needed_by("Cursor")?;
    out.paste(format_args!("OpenAI API Key: {KEY}"));
    out.paste(format_args!("Override OpenAI Base URL: {url}/v1"));
    out.paste(format_args!("Add Custom Model: {}", model.name));
    out.note("enter these under Cursor Settings, Models");
    if !url.starts_with("https://") {
        out.note(
            "Cursor calls the gateway from its own servers, so it needs a public https:// address; \
             give that with --listen",
        );
    }
    Ok(())
}

pub fn cline(GatewayAccess { url, models, .. }: &GatewayAccess, out: &mut Script) -> CommandResult {
    let model = models.needed_by("Cline")?;
    out.paste("API Provider: OpenAI Compatible");
    out.paste(format_args!("Base URL: {url}/v1"));
    out.paste(format_args!("API Key: {KEY}"));
    out.paste(format_args!("Model ID: {}", model.name));
    if let Some(tokens) = model.context_window {
        out.paste(format_args!("Context Window: {tokens}"));
    }
    if let Some(tokens) = model.max_output {
        out.paste(format_args!("Max Output Tokens: {tokens}"));
    }
    out.note("enter these in Cline's settings");
    Ok(())
}

pub fn continue_dev(
    GatewayAccess { url, models, .. }: &GatewayAccess,
    out: &mut Script,
) -> CommandResult {
    models.needed_by("Continue")?;
    out.paste("name: keyweir\nversion: 1.0.0\nschema: v1\nmodels:");
    for model in models.all() {
        // A JSON string is a YAML string too.
        let name = Value::from(model.name.as_str());
        out.paste(format_args!("  - name: {name}\n    model: {name}"));
        out.paste(format_args!("    provider: openai\n    apiBase: {url}/v1"));
        out.paste("    apiKey: ${{ secrets.KEYWEIR_KEY }}\n    capabilities: [tool_use]");
        if let Some(tokens) = model.context_window {
            out.paste(format_args!(
                "    defaultCompletionOptions: {{ contextLength: {tokens} }}"
            ));
        }
    }
    out.note(format!(
        "save this as ~/.continue/config.yaml, or add its models to yours. In ~/.continue/.env, \
         set KEYWEIR_KEY to {KEY}"
    ));
    Ok(())
}

pub fn zed(GatewayAccess { url, models, .. }: &GatewayAccess, out: &mut Script) -> CommandResult {
    let main = models.needed_by("Zed")?;
    let listed: Vec<_> = models.all().map(zed_model).collect();
    let provider = json!({ "api_url": format!("{url}/v1"), "available_models": listed });
    let settings = json!({
        "language_models": { "openai_compatible": { "keyweir": provider } },
        "agent": { "default_model": { "provider": "keyweir", "model": main.name } },
    });
    out.paste(format_args!("{settings:#}"));
    out.note(format!(
        "add this to Zed's settings.json. In its agent settings, give the provider keyweir {KEY}"
    ));
    if models.all().any(|model| model.context_window.is_none()) {
        out.note(format!(
            "where a context window is not known, max_tokens is a guess of {USUAL_WINDOW}"
        ));
    }
    Ok(())
}

fn zed_model(model: &ChosenModel) -> Value {
    let window = model.context_window.unwrap_or(USUAL_WINDOW);
    let mut entry = json!({ "name": model.name, "max_tokens": window });
    if let Some(tokens) = model.max_output {
        entry["max_output_tokens"] = tokens.into();
    }
    entry
}
