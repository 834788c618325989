"""Language models: a decoder's step as a compiled model, with sessions, a tokenizer and generation around it."""
