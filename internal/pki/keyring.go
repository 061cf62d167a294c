package pki

import (
	"errors"
	"fmt"
)

// Where a keyring keeps the CAs besides the one that signs.
const (
	nextCert = "next.crt"
	nextKey  = "next.key"
	previous = "previous.crt"
)

// KeyringFiles has the name of each of a keyring's files.
var KeyringFiles = []string{previous, CertFile, KeyFile, nextCert, nextKey}

// Keyring is a CA through its rotations. A new CA is trusted as Next before it signs, and an old one as Previous
// until its leaves have been replaced.
type Keyring struct {
	// Either may be nil.
	Signing, Next *Pair
	Previous      Bundle
}

// ReadKeyring returns all that it can read, and says what it cannot.
func ReadKeyring(files map[string][]byte) (k Keyring, damage error) {
	read := func(cert, key string) *Pair {
		if len(files[cert])+len(files[key]) == 0 {
			return nil
		}
		pair, err := ReadPair(files[cert], files[key])
		if err == nil && !pair.Leaf.IsCA {
			pair, err = nil, errors.New("it is not a CA")
		}
		if err != nil {
			damage = errors.Join(damage, fmt.Errorf("%s: %w", cert, err))
		}
		return pair
	}
	k.Signing, k.Next = read(CertFile, KeyFile), read(nextCert, nextKey)
	k.Previous, _ = ReadBundle(files[previous])
	return k, damage
}

// Files is the keyring as it is stored.
func (k Keyring) Files() map[string][]byte {
	files := map[string][]byte{}
	if k.Signing != nil {
		files[CertFile], files[KeyFile] = k.Signing.CertPEM, k.Signing.KeyPEM
	}
	if k.Next != nil {
		files[nextCert], files[nextKey] = k.Next.CertPEM, k.Next.KeyPEM
	}
	if len(k.Previous) > 0 {
		files[previous] = k.Previous.PEM()
	}
	return files
}

// Bundle has all that must be trusted, oldest first, so that it stays the same when Next is promoted.
func (k Keyring) Bundle() Bundle {
	bundle := append(Bundle{}, k.Previous...)
	for _, ca := range []*Pair{k.Signing, k.Next} {
		if ca != nil {
			bundle = append(bundle, ca.Leaf)
		}
	}
	return bundle
}

// Promote has Next sign.
func (k *Keyring) Promote() {
	if k.Signing != nil {
		k.Previous = append(k.Previous, k.Signing.Leaf)
	}
	k.Signing, k.Next = k.Next, nil
}
