// Package sshcheck checks over SSH whether a guest has finished bootstrapping, with a login that can do nothing else.
package sshcheck

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/mail"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/cluster-api-lathe/lathe/server/internal/userdata"
)

const (
	user = "lathe-check"
	// sentinel is where Cluster API's bootstrap providers write "success".
	sentinel = "/run/cluster-api/bootstrap-success.complete"
)

// hook adds the login. A `users` entry would have to be merged with the user's own, in any of its spellings and
// behind Jinja, and would displace the image's default account. A boothook touches no config at all.
//
// The account is a system one, which leaves the first user id to the image's own. Its home belongs to root, so
// it cannot change its keys. Its password is "*" because sshd takes "!" for a locked account.
const hook = `#cloud-boothook
#!/bin/sh
set -e
home=/home/` + user + `
if ! id ` + user + ` >/dev/null 2>&1; then
	useradd --system --no-create-home --home-dir "$home" --shell /bin/sh --password '*' ` + user + `
fi
umask 022
mkdir -p "$home/.ssh"
echo 'restrict,command="cat ` + sentinel + `" %s' >"$home/.ssh/authorized_keys"
if command -v restorecon >/dev/null; then restorecon -R "$home"; fi
`

// headers are the ways in which data that cloud-init reads can start, MIME aside.
var headers = []string{"#cloud-config", "## template:", "#!", "#include", "#cloud-boothook", "#part-handler"}

// AddLogin returns a MIME message of the user's data, untouched, and a part that adds the login. Gzipped data
// comes back gzipped. Data that already has this login comes back as it is.
func AddLogin(data []byte, key ssh.PublicKey) ([]byte, error) {
	plain := data
	zipped := userdata.IsGzip(data)
	if zipped {
		var err error
		plain, err = userdata.Gunzip(data)
		if err != nil {
			return nil, err
		}
	}
	// A marshalled key is a type's name and base64, so it needs no quoting.
	login := fmt.Appendf(nil, hook, bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
	if isMIME(plain) && bytes.Contains(plain, login) {
		return data, nil
	}
	theirs, err := asPart(plain)
	if err != nil {
		return nil, err
	}
	// Use a hash of the parts as the MIME boundary, so that it cannot occur in them.
	sum := sha256.Sum256(slices.Concat(theirs, login))
	message := fmt.Appendf(nil, "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=%[1]x\n\n"+
		"--%[1]x\n%[2]s\n"+
		"--%[1]x\nContent-Type: text/cloud-boothook\nContent-Disposition: attachment; filename=%[3]s\n\n%[4]s\n"+
		"--%[1]x--\n", sum[:12], theirs, user, login)
	if !zipped {
		return message, nil
	}
	return userdata.Gzip(message)
}

func isMIME(data []byte) bool {
	message, err := mail.ReadMessage(bytes.NewReader(data))
	return err == nil && message.Header.Get("MIME-Version") != ""
}

// asPart returns data as a MIME part, with headers that make cloud-init handle it as it would the data alone.
func asPart(data []byte) ([]byte, error) {
	if isMIME(data) {
		return data, nil
	}
	start := bytes.ToLower(bytes.TrimSpace(data))
	if !slices.ContainsFunc(headers, func(header string) bool { return bytes.HasPrefix(start, []byte(header)) }) {
		return nil, errors.New("the data is neither MIME nor starts with one of cloud-init's headers, such as #cloud-config")
	}
	const byItsHeader = "Content-Type: text/x-not-multipart\n"
	// cloud-init's MIME parser preserves only plain ASCII, so anything else needs base64. Avoid that when possible,
	// because it enlarges the data and platforms limit its size.
	needsEncoding := func(r rune) bool { return r > '~' || (r < ' ' && r != '\n' && r != '\t') }
	if !bytes.ContainsFunc(data, needsEncoding) {
		return append([]byte(byItsHeader+"\n"), data...), nil
	}
	part := []byte(byItsHeader + "Content-Transfer-Encoding: base64\n")
	for line := range slices.Chunk(data, 57) {
		part = base64.StdEncoding.AppendEncode(append(part, '\n'), line)
	}
	return part, nil
}
