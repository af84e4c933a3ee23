"""Hidden states from SGLang's stock server, through hooks that are installed at run time."""
