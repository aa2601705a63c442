// A wrapper of libllama that scripts the answers of a model with random weights. Every forward pass runs unchanged, and then one
// logit of each output row is raised. It is named libllama.so and linked to the real library, which provides all other functions.
//
// The file that BENCH_SCRIPT names maps the hash of a sequence's text to its next token; bench/calls/script.go writes it.
// The process may have one batch in use at a time.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// The functions of llama.h that are used here, with void for its opaque types.
void *llama_batch_ext_init(void *context);
int32_t llama_batch_ext_add_token(void *batch, int32_t sequence, int32_t token);
bool llama_batch_ext_set_pos(void *batch, int32_t index, const int32_t *position);
void llama_memory_seq_cp(void *memory, int32_t source, int32_t target, int32_t start, int32_t end);
float *llama_get_logits_ith(void *context, int32_t index);
const void *llama_get_model(const void *context);
const void *llama_model_get_vocab(const void *model);
int32_t llama_token_to_piece(const void *vocab, int32_t token, char *buffer, int32_t size, int32_t strip_count, bool special);

// CALL_REAL calls the real library's function of that name.
#define CALL_REAL(name, ...) \
	({ \
		static typeof(name) *real; \
		if (real == nullptr) { \
			real = (typeof(name) *)dlsym(RTLD_NEXT, #name); \
		} \
		real(__VA_ARGS__); \
	})

enum { MAX_SEQUENCES = 256, MAX_POSITIONS = 16384, MAX_BATCH_TOKENS = 16384, MAX_SCRIPT_ENTRIES = 1 << 20, MAX_TOKEN_BYTES = 256 };

static const uint64_t fnv_offset_basis = 0xCBF29CE484222325, fnv_prime = 0x100000001B3;

// Random weights give logits of about -5 to 5.
static const float scripted_logit = 100;

static struct script_entry {
	uint64_t hash, next_token;
} script[MAX_SCRIPT_ENTRIES];
static size_t script_length;

static struct batch_entry {
	int32_t sequence, token;
	uint64_t hash; // of the sequence's text, including this token
} batch_entries[MAX_BATCH_TOKENS];

// The hash of each sequence's text up to each position. A rollback needs no hook, since a position is rewritten before it is read.
static uint64_t prefix_hashes[MAX_SEQUENCES][MAX_POSITIONS];
static int32_t max_sequence_length;

static const void *vocab;

static void require(bool condition, const char *message) {
	if (!condition) {
		fprintf(stderr, "benchmark shim: %s\n", message);
		abort();
	}
}

[[gnu::constructor]] static void load_script(void) {
	const char *path = getenv("BENCH_SCRIPT");
	FILE *file = path == nullptr ? nullptr : fopen(path, "rb");
	require(file != nullptr, "cannot open the file that BENCH_SCRIPT names");
	script_length = fread(script, sizeof script[0], MAX_SCRIPT_ENTRIES, file);
	require(feof(file), "the script is unreadable or exceeds MAX_SCRIPT_ENTRIES");
	fclose(file);
}

void *llama_batch_ext_init(void *context) {
	vocab = llama_model_get_vocab(llama_get_model(context));
	return CALL_REAL(llama_batch_ext_init, context);
}

int32_t llama_batch_ext_add_token(void *batch, int32_t sequence, int32_t token) {
	int32_t index = CALL_REAL(llama_batch_ext_add_token, batch, sequence, token);
	if (index >= 0) {
		require(index < MAX_BATCH_TOKENS && sequence < MAX_SEQUENCES, "a batch exceeds MAX_BATCH_TOKENS or MAX_SEQUENCES");
		batch_entries[index] = (struct batch_entry){.sequence = sequence, .token = token};
	}
	return index;
}

bool llama_batch_ext_set_pos(void *batch, int32_t index, const int32_t *position) {
	if (!CALL_REAL(llama_batch_ext_set_pos, batch, index, position)) {
		return false;
	}
	require(*position >= 0 && *position < MAX_POSITIONS, "a position exceeds MAX_POSITIONS");
	struct batch_entry *entry = &batch_entries[index];
	uint64_t *hashes = prefix_hashes[entry->sequence];
	uint64_t hash = *position == 0 ? fnv_offset_basis : hashes[*position - 1];
	char text[MAX_TOKEN_BYTES];
	int32_t length = llama_token_to_piece(vocab, entry->token, text, sizeof text, 0, true);
	for (int32_t i = 0; i < length; i++) {
		hash = (hash ^ (uint8_t)text[i]) * fnv_prime;
	}
	entry->hash = hashes[*position] = hash;
	if (*position >= max_sequence_length) {
		max_sequence_length = *position + 1;
	}
	return true;
}

void llama_memory_seq_cp(void *memory, int32_t source, int32_t target, int32_t start, int32_t end) {
	CALL_REAL(llama_memory_seq_cp, memory, source, target, start, end);
	require(source < MAX_SEQUENCES && target < MAX_SEQUENCES, "a sequence ID exceeds MAX_SEQUENCES");
	for (int32_t i = start < 0 ? 0 : start; i < max_sequence_length && (end < 0 || i < end); i++) {
		prefix_hashes[target][i] = prefix_hashes[source][i];
	}
}

static int compare_entries(const void *left, const void *right) {
	const struct script_entry *a = left, *b = right;
	return (a->hash > b->hash) - (a->hash < b->hash);
}

float *llama_get_logits_ith(void *context, int32_t index) {
	float *logits = CALL_REAL(llama_get_logits_ith, context, index);
	if (logits != nullptr && index >= 0) {
		struct script_entry key = {.hash = batch_entries[index].hash};
		const struct script_entry *entry = bsearch(&key, script, script_length, sizeof key, compare_entries);
		if (entry != nullptr) {
			logits[entry->next_token] = scripted_logit;
		}
	}
	return logits;
}
