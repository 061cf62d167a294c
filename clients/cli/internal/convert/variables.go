package convert

import (
	"regexp"
	"strconv"
	"strings"
)

// variables replaces each of clusterctl's ${...} with a plain token before parsing, because YAML would misread them in
// many places. The same variable always gets the same token, so values can still be compared.
type variables struct {
	texts  []string
	tokens map[string]string
}

// maxUnpadded is the length of the longest variable that gets a short token.
const maxUnpadded = 64

var tokenPattern = regexp.MustCompile(`zlathe(\d+)z`)

func hasVariable(text string) bool { return tokenPattern.MatchString(text) }

func (v *variables) token(text string) string {
	if v.tokens[text] == "" {
		if v.tokens == nil {
			v.tokens = map[string]string{}
		}
		// A long variable's token is padded to the same length, so that the limit on aliases holds for the unmasked text.
		digits := strconv.Itoa(len(v.texts))
		padding := 0
		if len(text) > maxUnpadded {
			padding = len(text) - len("zlathez") - len(digits)
		}
		v.tokens[text] = "zlathe" + strings.Repeat("0", padding) + digits + "z"
		v.texts = append(v.texts, text)
	}
	return v.tokens[text]
}

// variable matches a variable, with one level of nesting as in ${A:=${B}}. Text that looks like a token is masked too.
var variable = regexp.MustCompile(`\$\{(?:[^{}\n]|\{[^{}\n]*\})*\}|` + tokenPattern.String())

func (v *variables) mask(text string) string {
	var masked strings.Builder
	masked.Grow(len(text))
	for line := range strings.Lines(text) {
		// The pattern takes seconds over a large file, so it is tried only where it can match.
		if strings.Contains(line, "${") || strings.Contains(line, "zlathe") {
			line = variable.ReplaceAllStringFunc(line, v.token)
		}
		masked.WriteString(line)
	}
	return masked.String()
}

func (v *variables) unmask(text string) string {
	return tokenPattern.ReplaceAllStringFunc(text, func(word string) string {
		i, err := strconv.Atoi(strings.Trim(word, "zlathe"))
		if err == nil && i < len(v.texts) && v.tokens[v.texts[i]] == word {
			return v.texts[i]
		}
		return word
	})
}

var quotedDefault = regexp.MustCompile(`([=-])["']([^"']*)["']\}$`)

// unquoted removes the quotes around a variable's default, which would turn a number into a string.
func (v *variables) unquoted(word string) string {
	return v.mask(quotedDefault.ReplaceAllString(v.unmask(word), "$1$2}"))
}
