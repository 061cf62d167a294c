package pki

import (
	"errors"
	"fmt"
)

// The files of a keyring's next and previous CAs. The CA that signs is in CertFile and KeyFile.
const (
	nextCert      = "next.crt"
	nextKey       = "next.key"
	previousCerts = "previous.crt"
)

// KeyringFiles has the name of each of a keyring's files.
var KeyringFiles = []string{previousCerts, CertFile, KeyFile, nextCert, nextKey}

// Keyring holds the CAs that are trusted during a rotation. A new CA is trusted as Next before it signs. An old one is
// trusted as Previous until the certificates that it signed have been replaced.
type Keyring struct {
	// Signing issues certificates, and Next will after Promote. Either may be nil.
	Signing, Next *Pair
	Previous      Bundle
}

// ReadKeyring parses a keyring's files. If some are damaged, it returns the CAs of the others as well as an error.
func ReadKeyring(files map[string][]byte) (k Keyring, damage error) {
	read := func(cert, key string) *Pair {
		if len(files[cert])+len(files[key]) == 0 {
			return nil
		}
		pair, err := ReadPair(files[cert], files[key])
		if err == nil && !pair.Leaf.IsCA {
			pair = nil
			err = errors.New("it is not a CA")
		}
		if err != nil {
			damage = errors.Join(damage, fmt.Errorf("%s: %w", cert, err))
		}
		return pair
	}
	k.Signing = read(CertFile, KeyFile)
	k.Next = read(nextCert, nextKey)
	k.Previous, _ = ReadBundle(files[previousCerts])
	return k, damage
}

// Files returns the keyring's files by name, for a directory or a Secret.
func (k Keyring) Files() map[string][]byte {
	files := map[string][]byte{}
	if k.Signing != nil {
		files[CertFile] = k.Signing.CertPEM
		files[KeyFile] = k.Signing.KeyPEM
	}
	if k.Next != nil {
		files[nextCert] = k.Next.CertPEM
		files[nextKey] = k.Next.KeyPEM
	}
	if len(k.Previous) > 0 {
		files[previousCerts] = k.Previous.PEM()
	}
	return files
}

// Bundle returns every CA that must be trusted. The oldest comes first, so that Promote does not change the bundle.
func (k Keyring) Bundle() Bundle {
	bundle := append(Bundle{}, k.Previous...)
	for _, ca := range []*Pair{k.Signing, k.Next} {
		if ca != nil {
			bundle = append(bundle, ca.Leaf)
		}
	}
	return bundle
}

// Promote makes Next the CA that signs, and moves the one that signed to Previous.
func (k *Keyring) Promote() {
	if k.Signing != nil {
		k.Previous = append(k.Previous, k.Signing.Leaf)
	}
	k.Signing = k.Next
	k.Next = nil
}
