//! Reads a Hugging Face `config.json`.

use busbw_model::workload::{Precision, Transformer};
use serde_json::Value;

/// Far above any real size, and low enough that no product of two overflows.
const LARGEST_SIZE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("this is not JSON ({0}); give the model's config.json, or a parameter count such as 70B")]
    Json(#[from] serde_json::Error),
    #[error(
        "the architecture {architecture:?} gives no usable {field}, so it is no transformer that busbw can size; give a parameter count such as 70B instead"
    )]
    Missing { architecture: String, field: &'static str },
}

pub fn parse(text: &str) -> Result<Transformer, ConfigError> {
    let whole: Value = serde_json::from_str(text)?;
    let config = Config::of(&whole);
    let hidden = config.required(&["hidden_size", "n_embd", "d_model"])?;
    let layers = config.required(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"])?;
    let heads = config.required(&["num_attention_heads", "n_head", "n_heads"])?;
    let attention = config.attention(hidden, heads);
    let (stored, active) = config.feed_forward(hidden, layers);
    let copies = if config.table["tie_word_embeddings"] == false { 2.0 } else { 1.0 };
    let embeddings = copies * hidden * config.size(&["vocab_size"]).unwrap_or(0.0);
    let always_used = embeddings + layers * attention.parameters;
    Ok(Transformer {
        parameters: always_used + stored,
        active_parameters: always_used + active,
        layers: layers as u32,
        hidden: hidden as u32,
        heads: heads as u32,
        kv_heads: attention.kv_heads as u32,
        kv_values: attention.kv_values as u32,
        precision: precision(&whole["quantization_config"]),
    })
}

/// The language model's part of a configuration.
struct Config<'a> {
    table: &'a Value,
    architecture: &'a str,
}

/// One layer's attention.
struct Attention {
    parameters: f64,
    kv_heads: f64,
    kv_values: f64,
}

impl<'a> Config<'a> {
    fn of(whole: &'a Value) -> Self {
        // Models that also see or hear keep their language part in a table of its own.
        let table = ["text_config", "llm_config", "language_config"].iter().find_map(|key| whole.get(key));
        let architecture = whole["model_type"].as_str().or(whole["architectures"][0].as_str());
        Self { table: table.unwrap_or(whole), architecture: architecture.unwrap_or("unnamed") }
    }

    /// A size that goes by any of these keys.
    fn size(&self, keys: &[&str]) -> Option<f64> {
        let size = keys.iter().find_map(|key| self.table.get(key)?.as_u64())?;
        (1..=LARGEST_SIZE).contains(&size).then_some(size as f64)
    }

    fn required(&self, keys: &[&'static str]) -> Result<f64, ConfigError> {
        self.size(keys)
            .ok_or_else(|| ConfigError::Missing { architecture: self.architecture.to_owned(), field: keys[0] })
    }

    fn attention(&self, hidden: f64, heads: f64) -> Attention {
        if let Some(latent) = self.size(&["kv_lora_rank"]) {
            return self.latent_attention(hidden, heads, latent);
        }
        let head = self.size(&["head_dim"]).unwrap_or(hidden / heads);
        let usual = if self.table["multi_query"] == true { 1.0 } else { heads };
        let kv_heads = self.size(&["num_key_value_heads", "num_kv_heads"]).unwrap_or(usual);
        Attention { parameters: 2.0 * hidden * head * (heads + kv_heads), kv_heads, kv_values: 2.0 * kv_heads * head }
    }

    fn latent_attention(&self, hidden: f64, heads: f64, latent: f64) -> Attention {
        let rope = self.size(&["qk_rope_head_dim"]).unwrap_or(64.0);
        let [key, value] = ["qk_nope_head_dim", "v_head_dim"].map(|name| self.size(&[name]).unwrap_or(128.0));
        let query_width = heads * (key + rope);
        let queries = self.size(&["q_lora_rank"]).map_or(hidden * query_width, |rank| rank * (hidden + query_width));
        let keys_and_values = hidden * (latent + rope) + latent * heads * (key + value);
        Attention {
            parameters: queries + keys_and_values + heads * value * hidden,
            kv_heads: 1.0,
            kv_values: latent + rope,
        }
    }

    /// The parameters of all feed-forward blocks, and those that one token passes through.
    fn feed_forward(&self, hidden: f64, layers: f64) -> (f64, f64) {
        let block = |width: f64| hidden * width * if self.is_gated() { 3.0 } else { 2.0 };
        let width = self.size(&["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"]).unwrap_or(4.0 * hidden);
        let Some(experts) = self.size(&["num_local_experts", "num_experts", "n_routed_experts"]) else {
            return (layers * block(width), layers * block(width));
        };
        let dense_layers = self.size(&["first_k_dense_replace"]).unwrap_or(0.0).min(layers);
        let expert = block(self.size(&["moe_intermediate_size"]).unwrap_or(width));
        let shared = self.size(&["n_shared_experts"]).unwrap_or(0.0) * expert
            + self.size(&["shared_expert_intermediate_size"]).map_or(0.0, block);
        let chosen = self.size(&["num_experts_per_tok", "experts_per_token"]).unwrap_or(2.0).min(experts);
        let with = |experts: f64| dense_layers * block(width) + (layers - dense_layers) * (shared + experts * expert);
        (with(experts), with(chosen))
    }

    fn is_gated(&self) -> bool {
        let keys = ["hidden_act", "hidden_activation", "activation_function"];
        let activation = keys.iter().find_map(|key| self.table[key].as_str()).unwrap_or_default();
        activation.contains("silu") || activation.contains("glu") || self.architecture.starts_with("gemma")
    }
}

/// Servers load an unquantised model in 16 bits, whatever it is stored in.
fn precision(quantization: &Value) -> Option<Precision> {
    let bits = [&quantization["bits"], &quantization["config_groups"]["group_0"]["weights"]["num_bits"]]
        .into_iter()
        .find_map(Value::as_u64);
    let by_flag = [("load_in_4bit", Precision::Int4), ("load_in_8bit", Precision::Int8)]
        .into_iter()
        .find(|(flag, _)| quantization[flag] == true);
    let by_name = || ["quant_algo", "quant_method"].iter().find_map(|key| quantization[key].as_str()?.parse().ok());
    bits.and_then(|bits| bits.to_string().parse().ok()).or(by_flag.map(|(_, precision)| precision)).or_else(by_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn billions(config: &str) -> (String, String) {
        let model = parse(config).unwrap();
        (format!("{:.1}", model.parameters / 1e9), format!("{:.1}", model.active_parameters / 1e9))
    }

    #[test]
    fn sizes_match_the_published_parameter_counts() {
        let dense = r#"{"hidden_size": 8192, "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
            "intermediate_size": 28672, "vocab_size": 128256, "hidden_act": "silu", "tie_word_embeddings": false}"#;
        assert_eq!(billions(dense), ("70.6".into(), "70.6".into()), "Llama 3 70B");
        let sparse = r#"{"text_config": {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
            "intermediate_size": 14336, "vocab_size": 32000, "hidden_act": "silu", "tie_word_embeddings": false,
            "num_local_experts": 8, "num_experts_per_tok": 2}, "quantization_config": {"bits": 4}}"#;
        assert_eq!(billions(sparse), ("46.7".into(), "12.9".into()), "Mixtral 8x7B");
        assert_eq!(parse(sparse).unwrap().precision, Some(Precision::Int4));
        let latent = r#"{"hidden_size": 7168, "num_hidden_layers": 61, "num_attention_heads": 128, "kv_lora_rank": 512, "q_lora_rank": 1536,
            "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1,
            "num_experts_per_tok": 8, "first_k_dense_replace": 3, "vocab_size": 129280, "hidden_act": "silu", "tie_word_embeddings": false}"#;
        assert_eq!(billions(latent), ("670.9".into(), "37.4".into()), "DeepSeek-V3");
    }

    #[test]
    fn another_architecture_is_refused_by_name() {
        let error =
            parse(r#"{"model_type": "mamba", "hidden_size": 768, "num_hidden_layers": 24}"#).unwrap_err().to_string();
        assert!(error.contains("\"mamba\"") && error.contains("num_attention_heads"), "{error}");
    }
}
