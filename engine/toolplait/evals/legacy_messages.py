"""The previous text of reworded error messages, so that existing recordings still replay.

A recording stores a digest of each tool result, and an error result includes toolplait's own messages and hints. Add a
pair here when rewording a message that a model can receive.
"""

from dataclasses import replace

from toolplait.agent.model import Prompt, Transcript

# Maps a fragment of a current message to its previous text.
LEGACY_FRAGMENTS = {
    # Tool calls.
    "The user declined: ": "A person declined: ",
    " could not reach a service that it depends on (": " could not reach what it needs (",
    "It may have partially executed: ": "It may have done part of its work: ",
    "verify that before you call it again.": "find out before you call it again.",
    "did not respond": "gave no answer",
    " was not called: its deadline had passed.": " was not called: the time allowed had run out.",
    " can only be called by workflows.": " serves workflows only.",
    " is not among the tools that this caller may use.": " is outside what this caller may use.",
    "its result is not JSON-serializable: ": "its result has no JSON form: ",
    "its fail_if could not be evaluated: ": "its fail_if could not be worked out: ",
    "; it accepts ": "; it takes ",
    "they must be a JSON object, not ": "they must be an object of names and values, not ",
    "were applied and remain in effect, so a new run would repeat them:": (
        "were made and still stand, so do not simply run it again:"
    ),
    "These writes have an unknown outcome:": "These writes may or may not have been made:",
    "These writes were applied and then undone:": "These writes were made and then undone:",
    "The request was redirected, and then failed: ": "It answered with a redirect, and then: ",
    "the data is corrupt, or not an image": "it is damaged, or not an image",
    "its width or height exceeds ": "it is over ",
    " pixels; request a cropped image": " pixels long; ask for a part of it",
    "this conversation has reached its count or size limit for images": "this conversation has no room for more images",
    # Programs.
    " characters omitted]\n": " characters left out]\n",
    "the timeout of the enclosing call expired.": "the time allowed for the whole call ran out.",
    "Process the data in batches, and": "Work through the data in pieces, and",
    "a tool that processes items in batches": "a tool that does many items at once",
    "in the program, and return less data.": "in the program, and give back less.",
    "The usual causes are infinite recursion": "The usual causes are endless recursion",
    "call_tool accepts the name": "call_tool takes the name",
    "That builtin is unavailable.": "That builtin is left out.",
    "That value is not awaitable. Remove the": "That value is ready already. Leave out the",
    "That value is a string, not a dict.": "That value is text, not a dict.",
    "Loop over it, or index it with `[0]`.": "Loop over it, or take `[0]`.",
    "An expression returned None.": "Something gave None.",
    "Look for infinite recursion,": "Look for recursion with no end,",
    "To continue after a tool fails": "To go on after a tool fails",
    "never awaited, so its value is missing.": "never awaited, so it stands where its value should.",
    " is not JSON-serializable.": " has no JSON form.",
    "Use a valid Python identifier, or": "Give it a Python name, or",
    " This session started empty:": " This session began empty:",
    # Workflows.
    "or keep the results so far with": "or keep what there is with",
    "request fewer results, or raise the limit": "ask for less, or raise the limit",
    "must be an object that maps argument names to values": "must be an object of names and values",
    '"max" must be an integer, not ': '"max" must be a whole number, not ',
    "; iterate over its .items()": "; go through its .items()",
    "; parse other formats with parse_date()": "; read other forms with parse_date()",
    "; use an IANA name such as Europe/Paris": "; write it like Europe/Paris",
    "json() could not parse ": "json() could not read ",
    "searching for a substring of ": "looking for ",
    "a SQL literal cannot contain": "a SQL literal cannot hold",
}


def restore_legacy_messages(transcript: Transcript) -> Transcript:
    """Return `transcript` with the previous text in the error results of its last prompt."""
    if not isinstance(prompt := transcript.messages[-1], Prompt):
        return transcript
    results = tuple(
        replace(result, text=_replace_fragments(result.text)) if result.is_error else result
        for result in prompt.results
    )
    return replace(transcript, messages=[*transcript.messages[:-1], replace(prompt, results=results)])


def _replace_fragments(text: str) -> str:
    for current_fragment, legacy_fragment in LEGACY_FRAGMENTS.items():
        text = text.replace(current_fragment, legacy_fragment)
    return text
