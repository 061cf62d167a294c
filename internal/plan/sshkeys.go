package plan

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

func (r renderer) checkSSHKeys() {
	for i, key := range r.spec.SSHKeys {
		// Cluster API puts a key into the cloud-config without quoting it, so the key must be a plain YAML string.
		_, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key))
		if err != nil || !plainInYAML(key) || jinjaMarkup.MatchString(key) {
			r.addFinding(
				fmt.Sprintf("spec.sshKeys[%d]", i),
				"must be one public key as in authorized_keys, with no line break, `: `, `{{`, `{%%` or `{#`",
			)
		}
	}
}

// plainInYAML reports whether text, without quotes, is read as one string in a YAML list.
func plainInYAML(text string) bool {
	if strings.ContainsAny(text, "\r\n") {
		return false
	}
	list := []byte("- " + text)
	if err := yamllimit.Check(list); err != nil {
		return false
	}
	var read []any
	if err := yaml.Unmarshal(list, &read); err != nil || len(read) != 1 {
		return false
	}
	_, isString := read[0].(string)
	return isString
}
