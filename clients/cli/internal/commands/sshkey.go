package commands

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

const (
	maxKeyFile  = 16 << 10
	maxKeyFiles = 16

	// These lines enclose a key in the format of RFC 4716, which PuTTYgen saves.
	ssh2Begin = "---- BEGIN SSH2 PUBLIC KEY ----"
	ssh2End   = "---- END SSH2 PUBLIC KEY ----"
)

// privateKeyHeader matches the start of a private key in PEM, OpenSSH's, ssh.com's or PuTTY's format.
var privateKeyHeader = regexp.MustCompile(`BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-`)

// readSSHKeys returns the public keys in the files of --ssh-key, as lines for authorized_keys. No error quotes a file's
// content, since that may be a private key.
func (a *app) readSSHKeys(paths []string) ([]string, error) {
	if len(paths) > maxKeyFiles {
		return nil, invalid("--ssh-key: %d files are over the limit of %d", len(paths), maxKeyFiles)
	}
	var all []string
	for _, path := range paths {
		_, notAKey := parseAuthorizedKeys(path)
		if notAKey == nil || privateKeyHeader.MatchString(path) {
			return nil, invalid("--ssh-key takes the name of a public key's file, such as ~/.ssh/id_ed25519.pub, and not a key's text")
		}
		data, err := a.read(expandHome(path), maxKeyFile)
		if err != nil {
			return nil, fmt.Errorf("--ssh-key: %w", err)
		}
		keys, err := parsePublicKeys(data)
		if err != nil {
			return nil, invalid("--ssh-key: %s %v", displayName(path), err)
		}
		all = append(all, keys...)
	}
	return all, nil
}

// expandHome replaces a leading ~/ with the home directory, which a shell does not do in --flag=~/file.
func expandHome(path string) string {
	rest, inHome := strings.CutPrefix(path, "~/")
	home, err := os.UserHomeDir()
	if !inHome || err != nil {
		return path
	}
	return filepath.Join(home, rest)
}

// parsePublicKeys reads a file in OpenSSH's format, that of RFC 4716, or PEM. Its errors follow the file's name.
func parsePublicKeys(data []byte) ([]string, error) {
	// Windows programs add a byte order mark, and PowerShell's > writes UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, errors.New("is not text")
	}
	text := strings.TrimSpace(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	var key ssh.PublicKey
	switch {
	case privateKeyHeader.MatchString(text):
		return nil, errors.New("holds a private key, which must stay with you; give the public key, whose name usually ends in .pub")
	case strings.HasPrefix(text, ssh2Begin):
		key, err = parseSSH2Key(text)
	case strings.HasPrefix(text, "-----BEGIN "):
		key, err = parsePEMKey(text)
	default:
		return parseAuthorizedKeys(text)
	}
	if err != nil {
		return nil, fmt.Errorf("is not a public key that SSH can use: %w", err)
	}
	return []string{string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))}, nil
}

// parseAuthorizedKeys reads one key from each line, and keeps its options and comment.
func parseAuthorizedKeys(text string) ([]string, error) {
	var keys []string
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(safetext.Line(line))
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil {
			return nil, fmt.Errorf("has no public key on line %d; a key is one line, such as \"ssh-ed25519 AAAA... me@host\"", i+1)
		}
		keys = append(keys, line)
	}
	if len(keys) == 0 {
		return nil, errors.New("has no key")
	}
	return keys, nil
}

func parseSSH2Key(text string) (ssh.PublicKey, error) {
	body, rest, ended := strings.Cut(strings.TrimPrefix(text, ssh2Begin), ssh2End)
	if !ended || rest != "" {
		return nil, errors.New("the file must have one whole key")
	}
	var encoded strings.Builder
	// A header has a colon, and goes on in the next line after a backslash.
	for line := range strings.Lines(strings.ReplaceAll(body, "\\\n", "")) {
		if !strings.Contains(line, ":") {
			encoded.WriteString(strings.TrimSpace(line))
		}
	}
	wire, err := base64.StdEncoding.DecodeString(encoded.String())
	if err != nil {
		return nil, err
	}
	return ssh.ParsePublicKey(wire)
}

func parsePEMKey(text string) (ssh.PublicKey, error) {
	block, rest := pem.Decode([]byte(text))
	if block == nil || len(rest) > 0 {
		return nil, errors.New("the file must have one whole key")
	}
	switch block.Type {
	case "RSA PUBLIC KEY":
		key, err := x509.ParsePKCS1PublicKey(block.Bytes)
		if err != nil {
			return nil, err
		}
		return ssh.NewPublicKey(key)
	case "PUBLIC KEY":
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, err
		}
		return ssh.NewPublicKey(key)
	default:
		return nil, fmt.Errorf("it is a PEM block of type %q", block.Type)
	}
}
