"""The five surrogate models for binary alloys of Nyshadham et al., npj Comput. Mater. 5, 51 (2019)."""
