package llamacpp

import (
	"fmt"
	"strings"
)

// supportedMajorVersion is the version of libllama whose structs are declared here.
const supportedMajorVersion = "1"

// The structs end in padding words, so that a later minor version that appends fields still writes inside them,
// and reads back its default values.

// modelParams mirrors llama_model_params.
type modelParams struct {
	Devices             uintptr
	TensorBuftOverrides uintptr
	GPULayerCount       int32
	SplitMode           int32
	LoadMode            int32
	LazyMode            int32
	MainGPU             int32
	_                   int32
	Pointers            [4]uintptr // tensor_split, progress_callback, its user data and kv_overrides
	Flags               [8]uint8   // vocab_only, check_tensors, use_extra_bufts, no_host, no_alloc and load_mtp
	Spare               [8]uint64
}

// contextParams mirrors llama_context_params.
type contextParams struct {
	CacheTokens       uint32
	BatchTokens       uint32
	MicrobatchTokens  uint32
	SequenceIDCount   uint32
	RollbackTokens    uint32
	MaxOutputs        uint32
	MaxSampledOutputs uint32
	ThreadCount       int32
	BatchThreadCount  int32
	ContextType       int32
	ModelDefaults     [3]int32 // rope_scaling_type, pooling_type and attention_type
	FlashAttention    int32
	RoPE              [2]float32
	YaRN              [4]float32
	YaRNContext       uint32
	_                 uint32
	EvalCallback      [2]uintptr
	CacheTypes        [2]int32
	MoECache          [2]uint64
	AbortCallback     [2]uintptr
	Flags             [8]uint8 // embeddings, offload_kqv, no_perf, op_offload, swa_full and kv_unified
	Samplers          [3]uintptr
	Spare             [4]uint64
}

// unifiedCacheFlag is the index of kv_unified in contextParams.Flags.
const unifiedCacheFlag = 5

// tensorOverride mirrors llama_model_tensor_buft_override.
type tensorOverride struct {
	pattern    *byte
	bufferType uintptr
}

// Constants of llama.h and ggml-backend.h.
const (
	loadModeNone      = 0
	processTypeDecode = 1
	stateFlagPartial  = 1
	deviceTypeGPU     = 1
	deviceTypeIGPU    = 2
)

func checkVersion(version string) error {
	if major, _, _ := strings.Cut(version, "."); major != supportedMajorVersion {
		return fmt.Errorf("its version is %s, and only %s.x is supported", version, supportedMajorVersion)
	}
	return nil
}

// checkDefaults detects a change of layout within a major version, from where the known default values appear.
func checkDefaults(model modelParams, context contextParams) error {
	isModelKnown := model.Devices == 0 && model.TensorBuftOverrides == 0 && model.GPULayerCount == -1 &&
		model.Pointers == [4]uintptr{} && [4]uint8(model.Flags[:4]) == [4]uint8{0, 0, 1, 0}
	isContextKnown := context.SequenceIDCount == 1 && context.RollbackTokens == 0 && context.MaxOutputs == 0 &&
		context.ModelDefaults == [3]int32{-1, -1, -1} && context.YaRN == [4]float32{-1, -1, -1, -1} &&
		context.CacheTypes == [2]int32{1, 1} && [5]uint8(context.Flags[:5]) == [5]uint8{0, 1, 1, 1, 1}
	if !isModelKnown || !isContextKnown {
		return fmt.Errorf("its parameter structs differ from those of version %s.0", supportedMajorVersion)
	}
	return nil
}
