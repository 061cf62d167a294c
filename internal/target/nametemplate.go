package target

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// randomLength is the length of the random end that Cluster API gives a machine's name.
const randomLength = 5

var nameCharacters = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`)

// nameFunctions are the functions that a name template has besides Go's own. Their arguments are in Sprig's order.
var nameFunctions = template.FuncMap{
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"trunc": func(length int, text string) string {
		if length < 0 {
			return text[max(len(text)+length, 0):]
		}
		return text[:min(length, len(text))]
	},
}

// allowedFunctions never return more than they are given. With no loops either, a template's length bounds its cost.
var allowedFunctions = []string{"and", "eq", "ge", "gt", "le", "len", "lt", "ne", "not", "or", "slice", "trimSuffix", "trunc"}

// MachineName returns the name that a LatheMachine asks for at its site. If its nameTemplate is not valid, it returns
// an error together with the name that the machine would have without one.
func MachineName(machine *infrav1.LatheMachine) (string, error) {
	name, err := renderName(machine.Spec.NameTemplate, machine.Name)
	if err != nil {
		return Name(machine.Name), err
	}
	return Name(name), nil
}

// DistinctMachineName returns the name that a LatheMachine takes if another has the one that it asks for.
func DistinctMachineName(machine *infrav1.LatheMachine) string {
	wanted, _ := MachineName(machine) // With a template that is not valid, this is the object's own name.
	return Distinct(wanted, machine.Namespace+"/"+machine.Name)
}

// CheckNameTemplate tries a spec's nameTemplate on a short and a long name. The empty template is valid.
func CheckNameTemplate(text string) error {
	for _, sample := range []string{"a-x7k2p", "production-cluster-general-workers-6d9fb-x7k2p"} {
		name, err := renderName(text, sample)
		if err != nil {
			return err
		}
		// An object's own name can have dots, which Name replaces. A template that adds some would not get what it asks for.
		if strings.Contains(name, ".") {
			return fmt.Errorf("nameTemplate gives %.80q, but a machine's name cannot have a domain", name)
		}
	}
	return nil
}

func renderName(text, machine string) (string, error) {
	if text == "" {
		return machine, nil
	}
	parsed, err := template.New("nameTemplate").Funcs(nameFunctions).Option("missingkey=error").Parse(text)
	if err != nil {
		return "", fmt.Errorf("nameTemplate cannot be parsed: %w", err)
	}
	if err := checkNameNode(parsed.Root); err != nil {
		return "", err
	}
	var out strings.Builder
	if err := parsed.Execute(&out, map[string]map[string]string{"machine": {"name": machine}}); err != nil {
		return "", fmt.Errorf("nameTemplate fails: %w", err)
	}
	name := out.String()
	// Without these, most machines would get a hash to tell them apart.
	if !strings.Contains(name, machine[max(len(machine)-randomLength, 0):]) {
		return "", fmt.Errorf("nameTemplate must keep the last %d characters of .machine.name, which tell machines apart", randomLength)
	}
	if !nameCharacters.MatchString(name) {
		return "", fmt.Errorf("nameTemplate gives %.80q, but a name is lower-case letters and digits, with - between them", name)
	}
	return name, nil
}

// checkNameNode refuses what could make a template slow or its result large: loops, variables and most functions.
func checkNameNode(node parse.Node) error {
	var children []parse.Node
	switch n := node.(type) {
	case *parse.TextNode, *parse.StringNode, *parse.NumberNode, *parse.BoolNode, *parse.FieldNode:
	case *parse.IdentifierNode:
		if !slices.Contains(allowedFunctions, n.Ident) {
			return fmt.Errorf("nameTemplate cannot call %s, only %s", n.Ident, strings.Join(allowedFunctions, ", "))
		}
	case *parse.ListNode:
		if n != nil {
			children = n.Nodes
		}
	case *parse.ActionNode:
		children = []parse.Node{n.Pipe}
	case *parse.IfNode:
		children = []parse.Node{n.Pipe, n.List, n.ElseList}
	case *parse.PipeNode:
		for _, command := range n.Cmds {
			children = append(children, command.Args...)
		}
	default:
		return errors.New("nameTemplate can have only text, .machine.name, function calls and if")
	}
	for _, child := range children {
		if err := checkNameNode(child); err != nil {
			return err
		}
	}
	return nil
}
