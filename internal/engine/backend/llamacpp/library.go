package llamacpp

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
)

// A library holds the C functions that we call. Each field's tag names its symbol, and a uintptr is an opaque handle.
type library struct {
	version string

	InitBackend       func()                               `c:"llama_backend_init"`
	LoadBackends      func()                               `c:"ggml_backend_load_all"`
	LoadBackendsFrom  func(directory string)               `c:"ggml_backend_load_all_from_path"`
	CountDevices      func() uint64                        `c:"ggml_backend_dev_count"`
	GetDevice         func(index uint64) uintptr           `c:"ggml_backend_dev_get"`
	GetDeviceType     func(device uintptr) int32           `c:"ggml_backend_dev_type"`
	DescribeDevice    func(device uintptr) string          `c:"ggml_backend_dev_description"`
	GetDeviceMemory   func(d uintptr, free, all *uint64)   `c:"ggml_backend_dev_memory"`
	GetCPUBufferType  func() uintptr                       `c:"ggml_backend_cpu_buffer_type"`
	NewModelParams    func() modelParams                   `c:"llama_model_default_params"`
	NewContextParams  func() contextParams                 `c:"llama_context_default_params"`
	LoadModel         func(string, modelParams) uintptr    `c:"llama_model_load_from_file"`
	FreeModel         func(model uintptr)                  `c:"llama_model_free"`
	GetVocab          func(model uintptr) uintptr          `c:"llama_model_get_vocab"`
	CountVocabTokens  func(vocab uintptr) int32            `c:"llama_vocab_n_tokens"`
	GetTrainedContext func(model uintptr) int32            `c:"llama_model_n_ctx_train"`
	GetSlidingWindow  func(model uintptr) int32            `c:"llama_model_n_swa"`
	IsRecurrent       func(model uintptr) bool             `c:"llama_model_is_recurrent"`
	IsHybrid          func(model uintptr) bool             `c:"llama_model_is_hybrid"`
	NewContext        func(uintptr, contextParams) uintptr `c:"llama_init_from_model"`
	FreeContext       func(context uintptr)                `c:"llama_free"`
	GetRollbackTokens func(context uintptr) uint32         `c:"llama_n_rs_seq"`
	GetMemory         func(context uintptr) uintptr        `c:"llama_get_memory"`
	Synchronize       func(context uintptr)                `c:"llama_synchronize"`

	NewBatch     func(context uintptr) uintptr                          `c:"llama_batch_ext_init"`
	FreeBatch    func(batch uintptr)                                    `c:"llama_batch_ext_free"`
	ClearBatch   func(batch uintptr)                                    `c:"llama_batch_ext_clear"`
	AddToken     func(batch uintptr, id, token int32) int32             `c:"llama_batch_ext_add_token"`
	AddSequence  func(batch uintptr, index, id int32) bool              `c:"llama_batch_ext_add_seq"`
	SetPosition  func(batch uintptr, index int32, pos *[4]int32) bool   `c:"llama_batch_ext_set_pos"`
	SetLogits    func(batch uintptr, index int32, value bool) bool      `c:"llama_batch_ext_set_output_logits"`
	ProcessBatch func(context uintptr, kind int32, batch uintptr) int32 `c:"llama_process"`
	GetLogits    func(context uintptr, index int32) *float32            `c:"llama_get_logits_ith"`

	ClearMemory  func(memory uintptr, shouldZero bool)                                    `c:"llama_memory_clear"`
	RemoveRange  func(memory uintptr, id, start, end int32) bool                          `c:"llama_memory_seq_rm"`
	CopyRange    func(memory uintptr, sourceID, targetID, start, end int32)               `c:"llama_memory_seq_cp"`
	GetStateSize func(context uintptr, id int32, flags uint32) uint64                     `c:"llama_state_seq_get_size_ext"`
	GetState     func(c uintptr, data []byte, size uint64, id int32, flags uint32) uint64 `c:"llama_state_seq_get_data_ext"`
	SetState     func(c uintptr, data []byte, size uint64, id int32, flags uint32) uint64 `c:"llama_state_seq_set_data_ext"`
}

// ErrIncompatible marks the errors after which llama-server may still be able to run the model.
var ErrIncompatible = errors.New("cannot use libllama")

// openLibrary loads libllama. It calls nothing but llama_version until it knows the version to be supported.
func openLibrary(path string) (*library, error) {
	lib := new(library)
	if err := lib.bindFunctions(path); err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrIncompatible, path, err)
	}
	return lib, nil
}

func (lib *library) bindFunctions(path string) error {
	bindSymbol, err := openSharedLibrary(path)
	if err != nil {
		return err
	}
	var getVersion func() string
	if bindSymbol(&getVersion, "llama_version") != nil {
		return fmt.Errorf("it has no llama_version function, so it is older than version %s.0", supportedMajorVersion)
	}
	lib.version = getVersion()
	if err := checkVersion(lib.version); err != nil {
		return err
	}
	for field, value := range reflect.ValueOf(lib).Elem().Fields() {
		if symbol := field.Tag.Get("c"); symbol != "" && bindSymbol(value.Addr().Interface(), symbol) != nil {
			return fmt.Errorf("version %s has no function %s", lib.version, symbol)
		}
	}
	return checkDefaults(lib.NewModelParams(), lib.NewContextParams())
}

// loadDevices loads ggml's backends, which some distributions ship as plugins beside libllama or in the bin directory.
func (lib *library) loadDevices(path string) {
	directory := filepath.Dir(path)
	for _, candidate := range []string{directory, filepath.Join(directory, "..", "bin")} {
		if lib.CountDevices() == 0 {
			lib.LoadBackendsFrom(candidate)
		}
	}
	if lib.CountDevices() == 0 {
		lib.LoadBackends() // from the directory that ggml was built with
	}
	lib.InitBackend()
}

// findGPUs returns the descriptions and the total free memory of the devices that libllama offloads to.
// It uses an integrated GPU only if there is no other.
func (lib *library) findGPUs() (descriptions []string, freeBytes int64) {
	for _, deviceType := range []int32{deviceTypeGPU, deviceTypeIGPU} {
		for i := range lib.CountDevices() {
			if device := lib.GetDevice(i); lib.GetDeviceType(device) == deviceType {
				var deviceFreeBytes, totalBytes uint64
				lib.GetDeviceMemory(device, &deviceFreeBytes, &totalBytes)
				descriptions, freeBytes = append(descriptions, lib.DescribeDevice(device)), freeBytes+int64(deviceFreeBytes)
			}
		}
		if len(descriptions) > 0 {
			break
		}
	}
	return descriptions, freeBytes
}
