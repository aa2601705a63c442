package ttlcache

import "hash/maphash"

// A Key identifies a list of values within one scope, without storing them.
// Keys of different scopes always differ. Within a scope, lists are distinguished
// by a 128-bit hash with secret seeds.
type Key struct {
	Scope  string
	hashes [2]uint64
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// With returns the key of the list with value appended.
func (k Key) With[T comparable](value T) Key {
	type hashInput struct {
		previousHash uint64
		value        T
	}
	for i, seed := range seeds {
		k.hashes[i] = maphash.Comparable(seed, hashInput{k.hashes[i], value})
	}
	return k
}

// WithBytes is With for a byte slice. It does not copy data.
func (k Key) WithBytes(data []byte) Key {
	return k.With([...]uint64{maphash.Bytes(seeds[0], data), maphash.Bytes(seeds[1], data)})
}
