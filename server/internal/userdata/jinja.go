package userdata

import (
	"regexp"
	"strings"
	"unicode"
)

// placeholder stands for the value of a Jinja expression. It is valid in any YAML scalar, quoted or not.
const placeholder = "jinja_expression"

var (
	tagStart = regexp.MustCompile(`\{[{%#]`)
	tagEnds  = map[string]string{"{{": "}}", "{%": "%}", "{#": "#}"}
	// statementName matches the first word of a statement, such as "if".
	statementName = regexp.MustCompile(`^\{%[-+]?\s*(\w+)`)
	endRaw        = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
)

// hasJinjaControl reports whether a line starts or ends a Jinja statement or comment.
func hasJinjaControl(line string) bool {
	return strings.Contains(line, "{%") || strings.Contains(line, "%}") ||
		strings.Contains(line, "{#") || strings.Contains(line, "#}")
}

// isSelfContained reports whether a piece of a template closes every tag and block that it opens, and no other.
func isSelfContained(text string) bool {
	_, err := renderPlaceholders(text)
	return err == nil
}

// renderPlaceholders shows the shape of a template's output without evaluating anything. Each expression becomes a
// placeholder, and the body of each branch and loop appears once.
//
// It refuses statements other than if, for and raw, because those such as set and macro affect the text after them.
func renderPlaceholders(text string) (string, error) {
	var out strings.Builder
	depth := 0
	inRaw := false
	for {
		before, tag, after, err := cutTag(text, inRaw)
		if err != nil {
			return "", err
		}
		if tag == "" {
			break
		}
		before, text = trimAround(before, tag, after)
		out.WriteString(before)

		switch name := nameOf(tag); {
		case strings.HasPrefix(tag, "{{"):
			out.WriteString(placeholder)
		case strings.HasPrefix(tag, "{#"):
		case name == "if", name == "for":
			depth++
		case depth > 0 && (name == "endif" || name == "endfor"):
			depth--
		case depth > 0 && (name == "elif" || name == "else"):
		case name == "raw":
			inRaw = true
		case name == "endraw" && inRaw:
			inRaw = false
		default:
			return "", errJinja
		}
	}
	if depth > 0 || inRaw {
		return "", errJinja
	}
	return out.String() + text, nil
}

// cutTag cuts text around its first tag, which is empty if there is none. In a raw block only endraw is a tag.
func cutTag(text string, inRaw bool) (before, tag, after string, err error) {
	pattern := tagStart
	if inRaw {
		pattern = endRaw
	}
	found := pattern.FindStringIndex(text)
	if found == nil {
		return text, "", "", nil
	}
	before, rest := text[:found[0]], text[found[0]:]
	opening := rest[:2]
	inside, after, isClosed := strings.Cut(rest[2:], tagEnds[opening])
	if !isClosed {
		return "", "", "", errJinja
	}
	return before, opening + inside + tagEnds[opening], after, nil
}

// nameOf returns the name of a statement, or "" for another kind of tag.
func nameOf(tag string) string {
	match := statementName.FindStringSubmatch(tag)
	if match == nil {
		return ""
	}
	return match[1]
}

// trimAround removes the white space that Jinja removes beside a tag. cloud-init turns trim_blocks on, so a statement
// or comment takes the line break after it, which can move the next key into the value before it.
func trimAround(before, tag, after string) (trimmedBefore, trimmedAfter string) {
	inside := tag[2 : len(tag)-2]
	if strings.HasPrefix(inside, "-") {
		before = strings.TrimRightFunc(before, unicode.IsSpace)
	}
	keepsLineBreak := strings.HasPrefix(tag, "{{") || strings.HasSuffix(inside, "+") || nameOf(tag) == "raw"
	switch {
	case strings.HasSuffix(inside, "-"):
		after = strings.TrimLeftFunc(after, unicode.IsSpace)
	case !keepsLineBreak:
		after = strings.TrimPrefix(after, "\r")
		after = strings.TrimPrefix(after, "\n")
	}
	return before, after
}
