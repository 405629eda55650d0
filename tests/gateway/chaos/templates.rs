//! A provider's answer in each format. An event is a line, and `$name` is filled in.

pub struct Templates {
    pub whole: &'static str,
    /// What a tool call adds to a whole reply.
    pub call: &'static str,
    pub usage: &'static str,
    /// Without a call, and with one.
    pub stops: [&'static str; 2],
    pub opening: &'static str,
    pub piece: &'static str,
    pub text_end: &'static str,
    pub call_events: &'static str,
    pub ending: &'static str,
}

/// In the order of the formats.
pub const TEMPLATES: [Templates; 6] = [CHAT, RESPONSES, ANTHROPIC, GEMINI, OLLAMA, BEDROCK];

const CHAT: Templates = Templates {
    whole: r#"{"id":"c$id","object":"chat.completion","model":"m","choices":[{"index":0,"message":{"role":"assistant","content":$text$call},"finish_reason":"$stop"}],"usage":$usage}"#,
    call: r#","tool_calls":[{"index":0,"id":"call_$id","type":"function","function":{"name":"look","arguments":$string}}]"#,
    usage: r#"{"prompt_tokens":$in,"completion_tokens":$out,"total_tokens":$total}"#,
    stops: ["stop", "tool_calls"],
    opening: r#"{"id":"c$id","object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"role":"assistant"}}]}"#,
    piece: r#"{"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":$piece}}]}"#,
    text_end: "",
    call_events: r#"{"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":null$call}}]}"#,
    ending: r#"{"object":"chat.completion.chunk","choices":[{"index":0,"delta":{},"finish_reason":"$stop"}],"usage":$usage}
        [DONE]"#,
};

const RESPONSES: Templates = Templates {
    whole: r#"{"id":"resp_$id","object":"response","model":"m","status":"completed","output":[{"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":$text}]}$call],"usage":$usage}"#,
    call: r#",{"type":"function_call","id":"fc_1","call_id":"call_$id","name":"look","arguments":$string}"#,
    usage: r#"{"input_tokens":$in,"output_tokens":$out,"total_tokens":$total}"#,
    stops: ["", ""],
    opening: r#"{"type":"response.created","sequence_number":$number,"response":{"id":"resp_$id","model":"m","status":"in_progress","output":[]}}
        {"type":"response.output_item.added","sequence_number":$number,"output_index":0,"item":{"type":"message","id":"msg_1","role":"assistant","content":[]}}
        {"type":"response.content_part.added","sequence_number":$number,"output_index":0,"item_id":"msg_1","content_index":0,"part":{"type":"output_text","text":""}}"#,
    piece: r#"{"type":"response.output_text.delta","sequence_number":$number,"output_index":0,"item_id":"msg_1","content_index":0,"delta":$piece}"#,
    text_end: r#"{"type":"response.output_item.done","sequence_number":$number,"output_index":0,"item":{"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":$text}]}}"#,
    call_events: r#"{"type":"response.output_item.added","sequence_number":$number,"output_index":1,"item":{"type":"function_call","id":"fc_1","call_id":"call_$id","name":"look","arguments":""}}
        {"type":"response.function_call_arguments.delta","sequence_number":$number,"output_index":1,"item_id":"fc_1","delta":$string}
        {"type":"response.output_item.done","sequence_number":$number,"output_index":1,"item":{"type":"function_call","id":"fc_1","call_id":"call_$id","name":"look","arguments":$string}}"#,
    ending: r#"{"type":"response.completed","sequence_number":$number,"response":$whole}"#,
};

const ANTHROPIC: Templates = Templates {
    whole: r#"{"id":"msg_$id","type":"message","role":"assistant","model":"m","content":[{"type":"text","text":$text}$call],"stop_reason":"$stop","usage":$usage}"#,
    call: r#",{"type":"tool_use","id":"toolu_$id","name":"look","input":$object}"#,
    usage: r#"{"input_tokens":$in,"output_tokens":$out}"#,
    stops: ["end_turn", "tool_use"],
    opening: r#"{"type":"message_start","message":{"id":"msg_$id","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":$in,"output_tokens":1}}}
        {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}"#,
    piece: r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":$piece}}"#,
    text_end: r#"{"type":"content_block_stop","index":0}"#,
    call_events: r#"{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"toolu_$id","name":"look","input":{}}}
        {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":$string}}
        {"type":"content_block_stop","index":1}"#,
    ending: r#"{"type":"message_delta","delta":{"stop_reason":"$stop"},"usage":$usage}
        {"type":"message_stop"}"#,
};

const GEMINI: Templates = Templates {
    whole: r#"{"candidates":[{"content":{"role":"model","parts":[{"text":$text}$call]},"finishReason":"STOP"}],"usageMetadata":$usage}"#,
    call: r#",{"functionCall":{"name":"look","args":$object}}"#,
    usage: r#"{"promptTokenCount":$in,"candidatesTokenCount":$out,"totalTokenCount":$total}"#,
    stops: ["", ""],
    opening: "",
    piece: r#"{"candidates":[{"content":{"role":"model","parts":[{"text":$piece}]}}]}"#,
    text_end: "",
    call_events: r#"{"candidates":[{"content":{"role":"model","parts":[{"text":""}$call]}}]}"#,
    ending: r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":$usage}"#,
};

const OLLAMA: Templates = Templates {
    whole: r#"{"model":"m","created_at":"2026-01-01T00:00:00Z","message":{"role":"assistant","content":$text$call},"done":true,"done_reason":"stop",$usage}"#,
    call: r#","tool_calls":[{"function":{"name":"look","arguments":$object}}]"#,
    usage: r#""prompt_eval_count":$in,"eval_count":$out"#,
    stops: ["", ""],
    opening: "",
    piece: r#"{"model":"m","created_at":"2026-01-01T00:00:00Z","message":{"role":"assistant","content":$piece},"done":false}"#,
    text_end: "",
    call_events: r#"{"model":"m","created_at":"2026-01-01T00:00:00Z","message":{"role":"assistant","content":""$call},"done":false}"#,
    ending: r#"{"model":"m","created_at":"2026-01-01T00:00:00Z","message":{"role":"assistant","content":""},"done":true,"done_reason":"stop",$usage}"#,
};

const BEDROCK: Templates = Templates {
    whole: r#"{"output":{"message":{"role":"assistant","content":[{"text":$text}$call]}},"stopReason":"$stop","usage":$usage}"#,
    call: r#",{"toolUse":{"toolUseId":"tooluse_$id","name":"look","input":$object}}"#,
    usage: r#"{"inputTokens":$in,"outputTokens":$out,"totalTokens":$total}"#,
    stops: ["end_turn", "tool_use"],
    opening: r#"messageStart {"role":"assistant"}"#,
    piece: r#"contentBlockDelta {"contentBlockIndex":0,"delta":{"text":$piece}}"#,
    text_end: r#"contentBlockStop {"contentBlockIndex":0}"#,
    call_events: r#"contentBlockStart {"contentBlockIndex":1,"start":{"toolUse":{"toolUseId":"tooluse_$id","name":"look"}}}
        contentBlockDelta {"contentBlockIndex":1,"delta":{"toolUse":{"input":$string}}}
        contentBlockStop {"contentBlockIndex":1}"#,
    ending: r#"messageStop {"stopReason":"$stop"}
        metadata {"usage":$usage}"#,
};
